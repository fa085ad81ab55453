"""How stored figures differ from recomputed ones."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from askagain.schema.formatting import clipped, value_text

TOLERANCE = 1e-6
# Float32 models give slightly different vectors on different processors.
EMBEDDING_TOLERANCE = 5e-3

# Every report has had these. Any other key may be newer than the report that lacks it.
_ALWAYS_PRESENT = frozenset(
    [
        "method_version",
        "run_sha256",
        "kind",
        "status",
        "simulated",
        "headline",
        "arms",
        "contrasts",
        "warnings",
        "findings",
        "forks",
        "comparison",
        "k",
        "n",
        "requests",
        "unscorable",
        "levels",
        "withheld",
        "rate",
        "ci",
        "ci_bootstrap",
        "ci_fixed",
        "upper_bound",
        "prompts",
        "prompts_disagreeing",
        "cross_rate",
        "p_value",
        "changed",
        "noisier",
        "code",
        "message",
        "evidence",
    ]
)
# Its keys are facts about the run, and later releases may know more of them.
_OPEN_ENDED = ".conditions"


@dataclass
class Differences:
    skipped: Collection[str] = ()
    """Keys that are not compared, wherever they are."""
    wording: Collection[str] = ()
    """Keys whose sentences may differ."""
    reworded: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    newer_keys: set[str] = field(default_factory=set)

    def find(self, given: Any, fresh: Any, path: str) -> None:
        if isinstance(given, dict) and isinstance(fresh, BaseModel):
            fields = type(fresh).model_fields
            written = {name: value for name, value in fresh if not fields[name].exclude}
            for name in written.keys() - given.keys():
                is_left_out = fields[name].exclude_if
                if is_left_out and is_left_out(written[name]):
                    del written[name]
            self._in_objects(given, written, path, may_grow=True)
        elif isinstance(given, dict) and isinstance(fresh, dict):
            self._in_objects(given, fresh, path, may_grow=path.endswith(_OPEN_ENDED))
        elif isinstance(given, list) and isinstance(fresh, list | tuple):
            if len(given) != len(fresh):
                self._record(path, f"a list of {len(given):,}", f"a list of {len(fresh):,}")
                return
            for index, pair in enumerate(zip(given, fresh, strict=True)):
                self.find(*pair, f"{path}[{index}]")
        elif given != fresh and not _is_close(given, fresh, path):
            self._record(path, _text(given), _text(fresh))

    def _in_objects(
        self, given: dict[str, Any], fresh: dict[str, Any], path: str, *, may_grow: bool
    ) -> None:
        for key in given | fresh:
            ours, theirs = fresh.get(key), given.get(key)
            if key in self.skipped and not path.endswith(_OPEN_ENDED):
                continue
            if key not in given and may_grow and key not in _ALWAYS_PRESENT:
                self.newer_keys.add(key)
            elif key in self.wording and ours != theirs:
                self.reworded.append(f"{path}.{key}".removeprefix("report."))
            else:
                self.find(theirs, ours, f"{path}.{key}")

    def _record(self, path: str, given: str, fresh: str) -> None:
        self.problems.append(f"{path} is {given}, and recomputing gives {fresh}.")


def _text(value: Any) -> str:
    return clipped(value_text(to_jsonable_python(value)), 60)


def _is_close(given: Any, fresh: Any, path: str) -> bool:
    tolerance = EMBEDDING_TOLERANCE if ".similarity.cosine" in path else TOLERANCE
    is_number = isinstance(given, int | float) and isinstance(fresh, float) and abs(given) < 1e300
    return is_number and math.isclose(given, fresh, rel_tol=tolerance, abs_tol=tolerance)

"""The arms of a diagnosis. Each changes one thing from a reference at K=1, cache bypassed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from askagain import limits
from askagain.measuring.requests import dialect_of
from askagain.measuring.settings import common_overrides, values_of
from askagain.options import Settings
from askagain.prompts.builtin import DEFAULT, builtin_set
from askagain.schema.base import Json
from askagain.schema.plan import Arm, Prompt, Role, Step
from askagain.schema.run import Run

# With 24 responses a side, even one prompt can reach the threshold when half of them differ.
_RESPONSES = 24
_SECOND_STAGE = 3
_SAMPLING_N = 8
_SAMPLING_TOKENS = 12
_FIRST_PROMPTS = 16
# A user's prompt may have one likely answer at any temperature; these have no likely answer.
_SAMPLING_TEXTS = (
    "Invent a strange name for a boat. Then invent five more.",
    "Write the first line of a story about anything at all.",
)


@dataclass
class Stage:
    run: Run
    prompts: list[Prompt]
    """The user's."""
    settings: Settings
    """As given, but for the default of `k`."""
    number: int

    def step(self, codes: set[str]) -> Step:
        """The arms that test these findings, and the prompts that the run still lacks for them."""
        arms = self._arms(codes)
        lacking = {each for arm in arms for each in arm.prompts or ()}
        lacking -= {prompt.id for prompt in self.run.prompts}
        known = [*self.prompts, *self._sampling_prompts, *self._unseen_prompts]
        return Step(prompts=[prompt for prompt in known if prompt.id in lacking], arms=arms)

    def _arms(self, codes: set[str]) -> list[Arm]:
        bypassed = bool(self.run.server.cache_switch)
        arms: list[Arm] = []
        for one_token in (False, True) if self._takes_one_token else (False,):
            changed = []
            if "load" in codes:
                k = values_of(self.settings, "k")[0]
                changed.append(self._arm("load", one_token, k=k, mode="sweep", filler=True))
            if "cache" in codes and bypassed:
                changed.append(self._arm("warm", one_token, cache="asis"))
            if "stream" in codes and not one_token:
                changed.append(self._arm("stream", one_token, stream=not self._streams))
            if changed:
                arms += _against(self._arm("reference", one_token), changed)
        if "cache" in codes and not bypassed:
            ids = [prompt.id for prompt in self._unseen_prompts]
            ids = ids[:_FIRST_PROMPTS] if self.number == 1 else ids[_FIRST_PROMPTS:]
            arms.append(self._arm("first", self._takes_one_token, prompts=ids, n=2 + self.number))
        if codes & {"seed_ignored", "temperature_ignored"}:
            arms += self._sampling_arms()
        return arms

    def _sampling_arms(self) -> list[Arm]:
        refuses = self.run.server.refuses
        if "temperature" in refuses or values_of(self.settings, "temperature") == [None]:
            return []
        has_seed = "seed" not in refuses
        cap = max(_SAMPLING_TOKENS, dialect_of(self.run).least_cap)

        def arm(role: Role, temperature: int, seed: int | None) -> Arm:
            sampling = {"temperature": temperature, "seed": seed, "max_tokens": cap}
            return self._arm(
                role,
                False,
                prompts=[prompt.id for prompt in self._sampling_prompts],
                n=_SAMPLING_N * self._scale,
                logprobs=False,
                overrides=common_overrides(self.settings) | sampling,
                vary_seed=role == "many_seeds" and has_seed,
            )

        hot = [arm("many_seeds", 1, 1000 * self.number if has_seed else None)]
        if has_seed:
            hot.append(arm("one_seed", 1, 42))
        return _against(arm("greedy", 0, None), hot)

    def _arm(self, role: Role, one_token: bool, **changes: object) -> Arm:
        ids = [prompt.id for prompt in self.prompts]
        n = self.settings.get("n") or max(3, math.ceil(_RESPONSES / len(ids)))
        sampling = {
            name: v[0] for name in ("temperature", "seed") if (v := values_of(self.settings, name))
        }
        labels = ["1-token"] if one_token else []
        if self.number > 1:
            labels.append(f"stage={self.number}")
        fields: Json = {
            "name": ",".join([role, *labels]),
            "role": role,
            "series": ",".join(labels) if role in ("reference", "load") else None,
            "stage": self.number,
            "one_token": one_token,
            "prompts": ids,
            "n": n * self._scale * (2 if one_token else 1),
            "k": 1,
            "mode": "sweep",
            "cache": "bypass" if self.run.server.cache_switch else "asis",
            "stream": self._streams,
            "logprobs": self.settings.get("logprobs"),
            "overrides": common_overrides(self.settings)
            | sampling
            | ({"max_tokens": 1} if one_token else {}),
        } | changes
        if fields["cache"] == "asis":
            # The first response may be cold, so it is an extra one. Copies go back to back,
            # because some engines cache only the last prompt.
            fields |= {"n": fields["n"] + 1} | ({"mode": "burst"} if fields["k"] == 1 else {})
        return Arm(**fields | {"n": min(fields["n"], limits.N)})

    @cached_property
    def _sampling_prompts(self) -> list[Prompt]:
        return self._own("sampling", _SAMPLING_TEXTS)

    @cached_property
    def _unseen_prompts(self) -> list[Prompt]:
        """For first responses, where the cache cannot be bypassed."""
        numbered = enumerate(builtin_set(DEFAULT).prompts, 1)
        return self._own("first", [f"Task {number}. {prompt.text}" for number, prompt in numbered])

    def _own(self, purpose: str, texts: Sequence[str]) -> list[Prompt]:
        taken = {prompt.id for prompt in self.prompts}
        prompts = []
        for number, text in enumerate(texts, 1):
            name = f"askagain/{purpose}-{number}"
            while name in taken:
                name += "_"
            body = {"messages": [{"role": "user", "content": text}]}
            prompts.append(Prompt(id=name, family=name, body=body, own=True))
        return prompts

    @property
    def _takes_one_token(self) -> bool:
        """Whether a response of one token can be asked for, and says anything."""
        return self.run.server.logprobs and dialect_of(self.run).least_cap == 1

    @property
    def _scale(self) -> int:
        return _SECOND_STAGE if self.number == 2 else 1

    @property
    def _streams(self) -> bool:
        return self.settings.get("stream", self.prompts[0].body.get("stream") is not False)


def _against(reference: Arm, arms: list[Arm]) -> list[Arm]:
    return [reference, *(arm.model_copy(update={"reference": reference.name}) for arm in arms)]

"""The arms of a diagnosis. Each changes one thing from a reference at K=1, cache bypassed."""

import math
from dataclasses import dataclass

from askagain.errors import InputError
from askagain.measuring.settings import Settings, common_overrides, values_of
from askagain.prompts.builtin import DEFAULT, builtin_set
from askagain.schema.base import Json
from askagain.schema.plan import Arm, Prompt, PromptSet, Role
from askagain.schema.report import Finding
from askagain.schema.run import Run

MAX_TOKENS = 32
PROMPTS = 6

# With 24 responses a side, even one prompt can reach the threshold when half of them differ.
_RESPONSES = 24
_SECOND_STAGE = 3
_SAMPLING_N = 8
_SAMPLING_TOKENS = 12
_FIRST_PROMPTS = 16
_OWN = "askagain/"
# A user's prompt may have one likely answer at any temperature; these have no likely answer.
_SAMPLING_TEXTS = (
    "Invent a strange name for a boat. Then invent five more.",
    "Write the first line of a story about anything at all.",
)
_NOT_FOR_DIAGNOSIS = ("mode", "control", "control_n", "cache", "filler", "outcome", "grader")


def check_settings(given: Settings) -> None:
    for name in _NOT_FOR_DIAGNOSIS:
        if name in given:
            raise InputError(f"A diagnosis sets {name} itself. Leave it out.")
    if any(len(values_of(given, name)) > 1 for name in ("k", "temperature", "seed")):
        raise InputError(
            "A diagnosis takes one --k, --temperature and --seed. Use `run` for grids."
        )
    if values_of(given, "k") == [1]:
        raise InputError("A diagnosis compares load with K=1, so --k must be at least 2.")


def default_prompts() -> PromptSet:
    """The shortest open prompts, since every request pays for its prefill."""
    prompts = builtin_set(DEFAULT)
    shortest = sorted(prompts.prompts, key=lambda prompt: len(prompt.text))[:PROMPTS]
    return PromptSet(name=f"{PROMPTS} of {DEFAULT}", prompts=shortest)


def own_prompts() -> list[Prompt]:
    """For the sampling arms, and for first responses where the cache cannot be bypassed."""
    texts = {f"sampling-{n}": text for n, text in enumerate(_SAMPLING_TEXTS, 1)}
    for n, prompt in enumerate(builtin_set(DEFAULT).prompts, 1):
        texts[f"first-{n}"] = f"Task {n}. {prompt.text}"
    return [
        Prompt(
            id=_OWN + name,
            family=_OWN + name,
            body={"messages": [{"role": "user", "content": text}]},
        )
        for name, text in texts.items()
    ]


def first_stage(run: Run, settings: Settings) -> list[Arm]:
    return _Planner(run, settings, 1).arms({"load", "cache", "stream", "seed_ignored"})


def next_stage(
    run: Run, settings: Settings, findings: list[Finding], load_arm: str | None
) -> list[Arm]:
    """A larger try for what is inconclusive, then a ladder under the arm that showed load."""
    if not any(arm.stage == 2 or arm.role == "ladder" for arm in run.arms):
        unsettled = {finding.code for finding in findings if finding.status == "inconclusive"}
        if arms := _Planner(run, settings, 2).arms(unsettled):
            return arms
    if load_arm is None or any(arm.role == "ladder" for arm in run.arms):
        return []
    top = run.arm(load_arm)
    rungs = [2**power for power in range(1, math.ceil(math.log2(top.k or 1)))]
    return [
        top.model_copy(update={"name": f"{top.name},k={k}", "k": k, "role": "ladder"})
        for k in rungs
    ]


@dataclass
class _Planner:
    run: Run
    settings: Settings
    stage: int

    def arms(self, codes: set[str]) -> list[Arm]:
        bypassed = bool(self.run.server.cache_switch)
        arms: list[Arm] = []
        for one_token in (False, True) if self.run.server.logprobs else (False,):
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
            ids = self._own("first")
            ids = ids[:_FIRST_PROMPTS] if self.stage == 1 else ids[_FIRST_PROMPTS:]
            arms.append(self._arm("first", self.run.server.logprobs, prompts=ids, n=2 + self.stage))
        if codes & {"seed_ignored", "temperature_ignored"}:
            arms += self._sampling_arms()
        return arms

    def _sampling_arms(self) -> list[Arm]:
        refuses = self.run.server.refuses
        if "temperature" in refuses or values_of(self.settings, "temperature") == [None]:
            return []
        has_seed = "seed" not in refuses

        def arm(role: Role, temperature: int, seed: int | None) -> Arm:
            sampling = {"temperature": temperature, "seed": seed, "max_tokens": _SAMPLING_TOKENS}
            return self._arm(
                role,
                False,
                prompts=self._own("sampling"),
                n=_SAMPLING_N * self._scale,
                logprobs=False,
                overrides=common_overrides(self.settings) | sampling,
                vary_seed=role == "many_seeds" and has_seed,
            )

        hot = [arm("many_seeds", 1, 1000 * self.stage if has_seed else None)]
        return _against(arm("greedy", 0, None), hot + [arm("one_seed", 1, 42)] * has_seed)

    def _arm(self, role: Role, one_token: bool, **changes: object) -> Arm:
        ids = [prompt.id for prompt in self.run.prompts if not prompt.id.startswith(_OWN)]
        n = self.settings.get("n") or max(3, math.ceil(_RESPONSES / len(ids)))
        sampling = {
            name: v[0] for name in ("temperature", "seed") if (v := values_of(self.settings, name))
        }
        fields: Json = {
            "name": role + ",1-token" * one_token + ",stage=2" * (self.stage == 2),
            "role": role,
            "stage": self.stage,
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
        return Arm(**fields)

    def _own(self, kind: str) -> list[str]:
        return [prompt.id for prompt in self.run.prompts if prompt.id.startswith(_OWN + kind)]

    @property
    def _scale(self) -> int:
        return _SECOND_STAGE if self.stage == 2 else 1

    @property
    def _streams(self) -> bool:
        return self.settings.get("stream", self.run.prompts[0].body.get("stream") is not False)


def _against(reference: Arm, arms: list[Arm]) -> list[Arm]:
    return [reference, *(arm.model_copy(update={"reference": reference.name}) for arm in arms)]

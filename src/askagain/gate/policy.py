"""Decide whether a run passes against its baseline of pinned answers.

The policy goes by the best evidence that both sides have. That is their logprobs, or else a test on
the run's repeats, or else, for a run that asks each prompt once, how many answers are new.

A gate is one test with its verdict. A prompt is weighed if logprobs or vectors judge it. A pairing
holds one prompt's variant counts in the run (`a`) and in the baseline (`b`).
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from askagain.analysis import ALPHA
from askagain.analysis.arm_results import ArmResults
from askagain.analysis.contrasts import Pairing, blind_spot, changed_prompts
from askagain.analysis.rates import fixed_rate, observation
from askagain.analysis.server_paths import own_gap
from askagain.comparison.answers import AnswerPair, Answers, most_severe_first, quoted, used_cache
from askagain.comparison.verdict import by_logprobs, measured
from askagain.difference.repetition import has_collapsed
from askagain.gate.pins import TRIES, Expected, Pins
from askagain.schema.base import Level
from askagain.schema.baseline import Baseline, Gate, GateStatus
from askagain.schema.comparisons import ChangedAnswer, Distance, Sameness
from askagain.schema.formatting import clipped, counted, listed, percent
from askagain.schema.plan import Arm
from askagain.stats.permutation import two_arm_test

# The share of prompts that may be left out of a test because their answers never repeat.
_MAX_DROPPED = 0.1
# A check asks this many prompts before it fails early, to show how large the failure is.
_MIN_PROMPTS_TO_FAIL_EARLY = 5
# Before its end, a check looks after every prompt, so each look must be very sure.
_EARLY_TAIL = 0.0005
# A prompt that varies at random gives three of one answer, and then so many of another, with a
# chance under 0.1%.
_TRIES_OF_A_SHIFT = 10
_PROMPT_SHOWN = 400
_STATUS: dict[Sameness, GateStatus] = {
    "identical": "pass",
    "rounding": "pass",
    "different": "fail",
    "undecided": "inconclusive",
}


def repeat_gates(all_pairings: list[Pairing], settled: list[Pairing]) -> list[Gate]:
    """Test whether repeated answers differ from the pinned ones, and whether they vary more.

    `settled` are the same pairings without cold first responses.
    """
    if not all_pairings:
        return []
    unique = [pairing for pairing in all_pairings if _never_repeats(pairing)]
    if len(unique) > max(1, _MAX_DROPPED * len(all_pairings)) or unique == all_pairings:
        unique = []
    dropped = [pairing.prompt_id for pairing in unique]
    pairings = [pairing for pairing in all_pairings if pairing.prompt_id not in dropped]
    test = two_arm_test([(pairing.a, pairing.b) for pairing in pairings])
    blind = None if test.p_changed <= ALPHA else blind_spot(pairings, ALPHA)
    steady_and_new = [
        pairing.prompt_id
        for pairing in pairings
        if len(pairing.a) == len(pairing.b) == 1 and _is_new(pairing)
    ]
    if steady_and_new and test.p_changed > ALPHA:
        blind = blind or (
            f"{listed(steady_and_new)} now always got an answer that is not the pinned one, which"
            " so few tries cannot tell from chance; raise N"
        )
    passed = f"No change was seen on {counted(len(pairings), 'prompt')}, beyond their own variation"
    if dropped:
        passed += f"; {listed(dropped)} never repeated, and cannot be checked"
    changed = _gate(
        "changed",
        test.p_changed,
        blind,
        ("The answers are not those of the baseline", passed),
        changed_prompts(pairings, test),
    )
    return [
        changed,
        *noise_gates([pairing for pairing in settled if pairing.prompt_id not in dropped], blind),
    ]


def noise_gates(pairings: list[Pairing], blind: str | None = None) -> list[Gate]:
    """Return the gate on whether the answers vary more than when pinned, if there are pairings."""
    if not pairings:
        return []
    in_run = [observation("", pairing.a) for pairing in pairings]
    pinned = [observation("", pairing.b) for pairing in pairings]
    rates = (
        f"{percent(fixed_rate(in_run)[0])} of pairs differ, against"
        f" {percent(fixed_rate(pinned)[0])} when pinned"
    )
    rises = {
        pairing.prompt_id: a.rate - b.rate
        for pairing, a, b in zip(pairings, in_run, pinned, strict=True)
        if a.rate > b.rate
    }
    gate = _gate(
        "noisier",
        two_arm_test([(pairing.a, pairing.b) for pairing in pairings]).p_a_noisier,
        blind,
        (f"The answers vary more: {rates}", f"The answers were not seen to vary more: {rates}"),
        sorted(rises, key=rises.__getitem__, reverse=True),
    )
    return [gate]


def _gate(
    name: str, p_value: float, blind: str | None, messages: tuple[str, str], prompts: list[str]
) -> Gate:
    """Turn a p-value into a gate. `messages` are those for a failure and for a pass.

    `blind` is a reason why a change would not have shown, and makes a pass inconclusive.
    """
    failed, passed = messages
    if p_value <= ALPHA:
        message = f"{failed}, most on: {listed(prompts)}."
        return Gate(name=name, status="fail", message=message, prompts=prompts, p_value=p_value)
    if blind:
        return Gate(
            name=name, status="inconclusive", message=f"No verdict: {blind}.", p_value=p_value
        )
    return Gate(name=name, status="pass", message=f"{passed}.", p_value=p_value)


def without_cold_first(answers: Answers, arm: Arm) -> Answers:
    """Drop the first response if it may have been the only one with a cold cache."""
    first, *later = answers.main
    counts = [response.cached_tokens for response in later]
    if None in (first.cached_tokens, *counts):
        is_cold = arm.cache != "bypass" and len(later) > 1
    else:
        is_cold = any((first.cached_tokens or 0) < (count or 0) for count in counts)
    return replace(answers, main=later) if is_cold and not first.repeat else answers


def _is_new(pairing: Pairing) -> bool:
    """Tell whether the run and the baseline share no variant."""
    return pairing.a.keys().isdisjoint(pairing.b)


def _never_repeats(pairing: Pairing) -> bool:
    """Tell whether no variant came twice, within or across the two sides."""
    return _is_new(pairing) and set(pairing.a.values()) == set(pairing.b.values()) == {1}


class Policy:
    """Judges answers against a baseline a prompt at a time, so a live check can stop early."""

    def __init__(
        self,
        pins: Pins,
        *,
        exact: bool,
        level: Level | None,
        repeated: ArmResults | None = None,
        counts_lost: bool = False,
    ) -> None:
        """Set up the policy. `repeated` is the arm that is checked, unless it is a fingerprint's.

        With `counts_lost`, each failed response of that arm is taken for an answer of its own.
        """
        self._counts_lost = counts_lost
        self.pins, self._is_exact, self._level, self._repeated = pins, exact, level, repeated
        self.now: dict[str, Answers] = {}
        """The answers under check, by the id that the baseline has for their prompt."""
        self.pairs: dict[str, AnswerPair] = {}

    def use_baseline(self, baseline: Baseline) -> None:
        """Go on with a copy of the baseline in which more secrets are hidden."""
        if baseline is not self.pins.baseline:
            self.pins = Pins(baseline)

    @property
    def _expected(self) -> Expected:
        """Return the pinned variants at the level that is checked."""
        is_by_size = self._level == "logprobs" and self._by_size
        return self.pins.expected(None if is_by_size else self._level)

    def take(self, prompt_id: str, answers: Answers) -> None:
        """Record all of a prompt's answers so far, which must carry their outcomes."""
        self.now[prompt_id] = answers
        if pinned := self.pins.answers.get(prompt_id):
            self.pairs[prompt_id] = AnswerPair(pinned, answers, self.pins.floor)

    @property
    def max_tries(self) -> int:
        """Return how often one prompt may be asked. Logprobs need fewer tries than text does."""
        return 2 if self._by_size else _TRIES_OF_A_SHIFT if self.pins.is_noiseless else TRIES

    def wants_another(self, prompt_id: str, tries: int) -> bool:
        """Tell whether to ask the prompt again, since one outlier must not fail a check."""
        if tries >= self.max_tries or prompt_id not in self.now:
            return tries < 2
        # Only the first prompt that would fail the check by itself needs so many.
        is_settled = any(len(a.main) >= _TRIES_OF_A_SHIFT for a in self.now.values())
        if tries >= TRIES and (is_settled or not self._has_shifted(prompt_id)):
            return False
        pair = self.pairs[prompt_id]
        is_severe = (
            self._is_weighed(prompt_id) and pair.has_changed and pair.reading == "not_rounding"
        )
        is_severe = is_severe or self._has_collapsed(prompt_id)
        is_missed = self._misses_text(prompt_id) or self._misses_outcome(prompt_id)
        return not self._is_exact and (is_severe or is_missed)

    @property
    def has_failed(self) -> bool:
        """Tell whether the check has failed, whatever the remaining prompts would show."""
        if len(self.now) < _MIN_PROMPTS_TO_FAIL_EARLY:
            return False
        return any(gate.status == "fail" for gate in self.gates(self.distance(is_early=True)))

    def distance(self, *, is_early: bool = False) -> Distance | None:
        """Measure how far the logprobs are from the pinned ones.

        Return None unless at least half of the prompts are weighed. `is_early` demands more
        certainty, for a look before the end.
        """
        paired = [pair for name, pair in self.pairs.items() if self._is_weighed(name)]
        if not paired or 2 * len(paired) < len(self.now):
            return None
        distance = measured(paired, _EARLY_TAIL) if is_early else measured(paired)
        distance.verdict, distance.why = by_logprobs(distance, paired)
        distance.floor_a = None if is_early else own_gap(self.pins.paths)
        return distance

    def gates(self, distance: Distance | None) -> list[Gate]:
        """Return the gates for the answers so far, by logprobs where there is a `distance`."""
        if self._is_exact:
            return [self._exact()]
        gates = list(self._collapsed())
        if distance:
            severe = [
                change.prompt_id for change in distance.changes if change.reading != "near_tie"
            ]
            status = _STATUS[distance.verdict]
            gates.append(Gate(name="changed", status=status, message=distance.why, prompts=severe))
        name = "text" if distance else "changed"
        if self._repeated and not distance:
            gates += repeat_gates(self._pairings(), self._settled())
        else:
            gates += self._by_new_answers(name)
            gates += noise_gates(self._settled()) if self._repeated else []
        for gate in gates if not distance else ():
            self._allow_for_a_restart(gate)
        return gates

    def changes(self) -> list[ChangedAnswer]:
        """Describe the prompts whose answers match no pinned variant, the most severe first."""
        changes = []
        for prompt_id in filter(self._is_new, self.now):
            pair = self.pairs.get(prompt_id)
            if pair is None:
                changes.append(self._change_from_digests(prompt_id))
            elif self._misses_outcome(prompt_id) or (pair.has_changed and not pair.a.is_free):
                changes.append(pair.as_change())
        return most_severe_first(changes)

    def unchecked(self) -> list[str]:
        """Return the pinned prompts that got too few answers to be checked."""
        if self._repeated:
            tested = {pairing.prompt_id for pairing in self._pairings()}
            return [name for name in self._expected.counts if self._id_now(name) not in tested]
        return [name for name in self.pins.checkable if name not in self.now]

    @property
    def _by_size(self) -> bool:
        """Tell whether a difference can be judged by its size in the logprobs."""
        return bool(self.pins.weighable) and not (self._repeated and self._is_exact)

    def _is_weighed(self, prompt_id: str) -> bool:
        """Tell whether logprobs or vectors judge this prompt."""
        levels = (None, "logprobs", "text") if self._repeated else (None, "logprobs")
        if not (self._by_size and self._level in levels and prompt_id in self.pins.weighable):
            return False
        return bool(self.pairs[prompt_id].series or self.pairs[prompt_id].is_emptied)

    def _is_new(self, prompt_id: str, expected: Expected | None = None) -> bool:
        """Tell whether none of the prompt's answers is a pinned variant."""
        expected = expected or self._expected
        current, pinned = expected.digests(self.now[prompt_id].main), expected.counts.get(prompt_id)
        return bool(current and pinned and current.keys().isdisjoint(pinned))

    def _misses_text(self, prompt_id: str) -> bool:
        """Tell whether the prompt has a new text that no logprobs have judged."""
        if self._level == "outcome" or prompt_id not in self._expected.repeating:
            return False
        if self._is_weighed(prompt_id):
            pair = self.pairs[prompt_id]
            return self._is_new(prompt_id) and pair.has_changed and not pair.is_explained
        return self._is_new(prompt_id)

    def _misses_outcome(self, prompt_id: str) -> bool:
        """Tell whether a prompt whose pinned outcome repeats has a new outcome."""
        outcomes = self.pins.outcomes if self._level in (None, "outcome") else None
        if outcomes is None or prompt_id not in outcomes.repeating:
            return False
        return self._is_new(prompt_id, outcomes)

    def _has_collapsed(self, prompt_id: str) -> bool:
        """Tell whether all of the prompt's answers are new and collapse into repetition."""
        all_collapsed = all(map(has_collapsed, self.now[prompt_id].main))
        return all_collapsed and self._is_new(prompt_id)

    def _collapsed(self) -> Iterator[Gate]:
        """Yield a failing gate if any prompt's answers have collapsed."""
        if prompts := list(filter(self._has_collapsed, self.now)):
            message = f"On {counted(len(prompts), 'prompt')} the answer collapses into repetition."
            yield Gate(name="collapsed", status="fail", message=message, prompts=prompts)

    def _by_new_answers(self, name: str) -> Iterator[Gate]:
        """Yield the gates that count the prompts with a new text or a new outcome."""
        pins, level, is_alone = self.pins, self._level, name == "changed"
        if level != "outcome":
            missed = list(filter(self._misses_text, self.now))
            if pins.can_match_text and (missed or is_alone):
                yield self._allowance_gate(name, "answer", missed, self._expected)
            elif is_alone and not (pins.outcomes and level is None):
                message = (
                    "No logprobs were weighed, and the pinned text repeats too little to match."
                )
                yield Gate(name=name, status="inconclusive", message=message)
        if pins.outcomes and level in (None, "outcome"):
            missed = list(filter(self._misses_outcome, self.now))
            yield self._allowance_gate("outcomes", "outcome", missed, pins.outcomes)

    def _allowance_gate(self, name: str, noun: str, missed: list[str], expected: Expected) -> Gate:
        """Build the gate on whether more prompts are new than the pinned noise allows."""
        count = f"{len(missed):,} of {counted(len(self.now), 'prompt')}"
        allowed = expected.max_misses if missed else self.pins.allowance(expected)
        message = f"The {noun} is new on {count}, and noise allows {allowed:,}."
        status: GateStatus = "fail" if len(missed) > allowed else "pass"
        if shifted := list(filter(self._has_shifted, missed)):
            status, missed = "fail", missed if status == "fail" else shifted
            message = (
                f"The {noun} is new on {len(missed):,} of {counted(len(self.now), 'prompt')}, and"
                " repeats. This server's answers never varied before, so noise allows 0."
            )
        if status == "fail":
            message += self._by_provider(missed)
        elif missed and not self.pins.runs:
            status = "inconclusive"
            message += " Digests cannot show that it is only noise; “askagain pin --base-url” can."
        return Gate(name=name, status=status, message=message, prompts=missed)

    def _has_shifted(self, prompt_id: str) -> bool:
        """Tell whether a new answer repeats, with no near tie, on a server that shows no noise."""
        pair, answers = self.pairs.get(prompt_id), self.now[prompt_id]
        is_quiet = self.pins.is_noiseless and not any(a.variants[1:] for a in self.now.values())
        return bool(pair and is_quiet and answers.main[1:] and pair.reading != "near_tie")

    def _by_provider(self, missed: list[str]) -> str:
        """Add a sentence on where the new answers came from, if several providers answered."""
        providers = {name: answers.main[0].provider for name, answers in self.now.items()}
        asked, new = Counter(providers.values()), Counter(providers[name] for name in missed)
        shares = [
            f"{new[name]:,} of {asked[name]:,} at {name}" for name in sorted(filter(None, asked))
        ]
        return f" That is {listed(shares, len(shares))}." if shares[1:] else ""

    def _exact(self) -> Gate:
        """Build the gate that allows only pinned variants, and no change in steady logprobs."""
        pairings = self._pairings(min_responses=1)
        outside = {
            pairing.prompt_id: count
            for pairing in pairings
            if (
                count := sum(
                    times for variant, times in pairing.a.items() if variant not in pairing.b
                )
            )
        }
        moved = [
            name
            for name, pair in self.pairs.items()
            if self._is_weighed(name) and pair.a.is_steady and not pair.is_identical
        ]
        total = sum(pairing.a.total() for pairing in pairings)
        if outside:
            message = (
                f"{sum(outside.values()):,} of {total:,} responses are not pinned variants, on:"
            )
            message += f" {listed(list(outside))}."
        elif moved:
            message = (
                f"The logprobs changed on {len(moved):,} of {counted(len(self.now), 'prompt')},"
            )
            message += " and no change is allowed."
        else:
            message = f"Nothing changed in {counted(total, 'response')}."
        status: GateStatus = "fail" if outside or moved else "pass"
        return Gate(name="exact", status=status, message=message, prompts=list(outside) or moved)

    def _pairings(self, min_responses: int = 2) -> list[Pairing]:
        return self._paired(self.now, min_responses)

    def _settled(self) -> list[Pairing]:
        """Return the pairings without cold first responses."""
        assert self._repeated
        arm = self._repeated.arm
        return self._paired(
            {name: without_cold_first(answers, arm) for name, answers in self.now.items()}, 2
        )

    def _paired(self, by_prompt: dict[str, Answers], min_responses: int) -> list[Pairing]:
        """Pair the variant counts of each prompt that has enough responses on both sides."""
        pairings = []
        for name, answers in by_prompt.items():
            current, pinned = self._expected.digests(answers.main), self._expected.counts.get(name)
            if self._counts_lost and self._repeated:
                lost = self._repeated.failed.get(answers.prompt.id, ())
                current.update(f"lost {number}" for number in range(len(lost)))
            if pinned and min(current.total(), pinned.total()) >= min_responses:
                prompt_id = answers.prompt.id
                pairings.append(Pairing(prompt_id, prompt_id, Counter(current), Counter(pinned)))
        return pairings

    def _id_now(self, prompt_id: str) -> str | None:
        """Return the run's id for a pinned prompt, or None if it has no answers."""
        return self.now[prompt_id].prompt.id if prompt_id in self.now else None

    def _allow_for_a_restart(self, gate: Gate) -> None:
        """Make a "changed" gate inconclusive, in place, if a restart could explain the change.

        A prompt cache makes a run's repeats copies of one rounding, but the tests need
        independence.
        """
        results = self._repeated
        is_cached = bool(results and used_cache(results.run, results.arm))
        is_cached |= self.pins.baseline.cached and bool(results or not self.pins.runs)
        if gate.name != "changed" or gate.status == "pass" or not is_cached:
            return
        text = self.pins.expected("text")
        moved, total = sum(self._is_new(name, text) for name in self.now), len(self.now)
        if 2 * moved < total and (moved or gate.status == "fail"):
            gate.status = "inconclusive"
            gate.message = (
                f"The text moved on {max(moved, len(gate.prompts)):,} of {counted(total, 'prompt')}"
                " with the engine's prompt cache in use, and one run cannot tell that from a"
                " restart. “askagain pin --base-url” and “askagain check --base-url” can."
            )

    def _change_from_digests(self, prompt_id: str) -> ChangedAnswer:
        """Describe a changed answer where the baseline holds no responses to compare it with."""
        answers = self.now[prompt_id]
        pinned = next(prompt for prompt in self.pins.baseline.prompts if prompt.id == prompt_id)
        most_common = answers.variants[0]
        is_path = self._level == "outcome" and self._repeated and self._repeated.run.trace
        return ChangedAnswer(
            prompt_id=answers.prompt.id,
            prompt=clipped(answers.prompt.text, _PROMPT_SHOWN),
            a=next(iter(pinned.texts), None),
            b=(answers.main[0].outcome if is_path else None) or quoted(most_common),
        )

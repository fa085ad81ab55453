"""What passes: a policy over the comparison of a run with its baseline.

It goes by the best evidence that both sides have. That is their logprobs, or else a test on the
run's repeats, or else, for a run that asks each prompt once, how many answers are new.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from askagain.analysis import ALPHA
from askagain.analysis.arm_results import ArmResults
from askagain.analysis.contrasts import Pairing, blind_spot, changed_prompts
from askagain.analysis.rates import fixed_rate, observation
from askagain.comparison.answers import AnswerPair, Answers, most_severe_first, quoted, used_cache
from askagain.comparison.verdict import by_logprobs, measured
from askagain.difference.repetition import has_collapsed
from askagain.gate.pins import Expected, Pins
from askagain.schema.base import Level
from askagain.schema.baseline import Baseline, Gate, GateStatus
from askagain.schema.comparisons import ChangedAnswer, Distance, Sameness
from askagain.schema.formatting import clipped, counted, listed, percent
from askagain.schema.plan import Arm
from askagain.stats.permutation import two_arm_test

_MAX_DROPPED = 0.1


def repeat_gates(everything: list[Pairing], settled: list[Pairing]) -> list[Gate]:
    """`settled` are the same pairings, less cold first responses."""
    if not everything:
        return []
    unique = [each for each in everything if _never_repeats(each)]
    if len(unique) > max(1, _MAX_DROPPED * len(everything)) or unique == everything:
        unique = []
    dropped = [each.prompt_id for each in unique]
    pairings = [each for each in everything if each.prompt_id not in dropped]
    test = two_arm_test([(each.a, each.b) for each in pairings])
    blind = None if test.p_changed <= ALPHA else blind_spot(pairings, ALPHA)
    steady_and_new = [
        each.prompt_id for each in pairings if len(each.a) == len(each.b) == 1 and _is_new(each)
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
    return [changed, *noisier([each for each in settled if each.prompt_id not in dropped], blind)]


def noisier(pairings: list[Pairing], blind: str | None = None) -> list[Gate]:
    if not pairings:
        return []
    now = [observation("", each.a) for each in pairings]
    then = [observation("", each.b) for each in pairings]
    rates = (
        f"{percent(fixed_rate(now)[0])} of pairs differ, against {percent(fixed_rate(then)[0])}"
        " when pinned"
    )
    rises = {
        e.prompt_id: a.rate - b.rate
        for e, a, b in zip(pairings, now, then, strict=True)
        if a.rate > b.rate
    }
    gate = _gate(
        "noisier",
        two_arm_test([(each.a, each.b) for each in pairings]).p_a_noisier,
        blind,
        (f"The answers vary more: {rates}", f"The answers were not seen to vary more: {rates}"),
        sorted(rises, key=rises.__getitem__, reverse=True),
    )
    return [gate]


def _gate(
    name: str, p: float, blind: str | None, said: tuple[str, str], prompts: list[str]
) -> Gate:
    failed, passed = said
    if p <= ALPHA:
        message = f"{failed}, most on: {listed(prompts)}."
        return Gate(name=name, status="fail", message=message, prompts=prompts, p_value=p)
    if blind:
        return Gate(name=name, status="inconclusive", message=f"No verdict: {blind}.", p_value=p)
    return Gate(name=name, status="pass", message=f"{passed}.", p_value=p)


def less_cold(answers: Answers, arm: Arm) -> Answers:
    """Less a first response that may have been the only cold one."""
    first, *later = answers.main
    counts = [response.cached_tokens for response in later]
    if None in (first.cached_tokens, *counts):
        is_cold = arm.cache != "bypass" and len(later) > 1
    else:
        is_cold = any((first.cached_tokens or 0) < (count or 0) for count in counts)
    return replace(answers, main=later) if is_cold and not first.repeat else answers


def _is_new(pairing: Pairing) -> bool:
    return pairing.a.keys().isdisjoint(pairing.b)


def _never_repeats(pairing: Pairing) -> bool:
    return _is_new(pairing) and set(pairing.a.values()) == set(pairing.b.values()) == {1}


# What passes: a policy over the comparison of a run with its baseline.
#
# It goes by the best evidence that both sides have. That is their logprobs, or else a test on the
# run's repeats, or else, for a run that asks each prompt once, how many answers are new.

# So many give a failure its size.
_MIN_ASKED = 5
# Before its end, a check looks after every prompt, so each look must be very sure.
_EARLY_TAIL = 0.0005
_PROMPT_SHOWN = 400
_STATUS: dict[Sameness, GateStatus] = {
    "identical": "pass",
    "rounding": "pass",
    "different": "fail",
    "undecided": "inconclusive",
}


class Policy:
    """It takes a prompt at a time, so that a live check can stop early."""

    def __init__(
        self,
        pins: Pins,
        *,
        exact: bool,
        level: Level | None,
        repeated: ArmResults | None = None,
        counts_lost: bool = False,
    ) -> None:
        """`repeated` is the arm that is checked, unless that is a fingerprint's.

        With `counts_lost`, each of its failures is taken for an answer of its own.
        """
        self._counts_lost = counts_lost
        self.pins, self._is_exact, self._level, self._repeated = pins, exact, level, repeated
        self.now: dict[str, Answers] = {}
        """By the id that the baseline has for the prompt."""
        self.pairs: dict[str, AnswerPair] = {}

    def use_baseline(self, baseline: Baseline) -> None:
        """Go on with a copy of the baseline in which more secrets are hidden."""
        if baseline is not self.pins.baseline:
            self.pins = Pins(baseline)

    @property
    def _expected(self) -> Expected:
        is_by_size = self._level == "logprobs" and self._by_size
        return self.pins.expected(None if is_by_size else self._level)

    def take(self, prompt_id: str, answers: Answers) -> None:
        """All of a prompt's answers so far, with their outcomes."""
        self.now[prompt_id] = answers
        if pinned := self.pins.answers.get(prompt_id):
            # The floor is the baseline's alone, or a server could hide a change by being noisy.
            self.pairs[prompt_id] = AnswerPair(pinned, replace(answers, others=[], has_floor=False))

    def wants_another(self, prompt_id: str) -> bool:
        """One stray response must not fail a check."""
        if prompt_id not in self.now:
            return True
        pair = self.pairs[prompt_id]
        is_grave = (
            self._is_weighed(prompt_id) and pair.has_changed and pair.reading == "not_rounding"
        )
        is_grave = is_grave or self._has_collapsed(prompt_id)
        is_missed = self._misses_text(prompt_id) or self._misses_outcome(prompt_id)
        return not self._is_exact and (is_grave or is_missed)

    @property
    def has_failed(self) -> bool:
        """Whatever the other prompts would show."""
        if len(self.now) < _MIN_ASKED:
            return False
        return any(gate.status == "fail" for gate in self.gates(self.distance(is_early=True)))

    def distance(self, *, is_early: bool = False) -> Distance | None:
        paired = [each for name, each in self.pairs.items() if self._is_weighed(name)]
        if not paired or 2 * len(paired) < len(self.now):
            return None
        distance = measured(paired, _EARLY_TAIL) if is_early else measured(paired)
        distance.verdict, distance.why = by_logprobs(distance, paired)
        return distance

    def gates(self, distance: Distance | None) -> list[Gate]:
        if self._is_exact:
            return [self._exact()]
        gates = list(self._collapsed())
        if distance:
            grave = [each.prompt_id for each in distance.changes if each.reading != "near_tie"]
            status = _STATUS[distance.verdict]
            gates.append(Gate(name="changed", status=status, message=distance.why, prompts=grave))
        name = "text" if distance else "changed"
        if self._repeated and not distance:
            gates += repeat_gates(self._pairings(), self._settled())
        else:
            gates += self._by_new_answers(name)
            gates += noisier(self._settled()) if self._repeated else []
        for gate in gates if not distance else ():
            self._allow_for_a_restart(gate)
        return gates

    def changes(self) -> list[ChangedAnswer]:
        """Of the prompts that have no pinned variant now."""
        changes = []
        for prompt_id in filter(self._is_new, self.now):
            pair = self.pairs.get(prompt_id)
            if pair is None:
                changes.append(self._change_from_digests(prompt_id))
            elif self._misses_outcome(prompt_id) or (pair.has_changed and not pair.a.is_free):
                changes.append(pair.as_change())
        return most_severe_first(changes)

    def unchecked(self) -> list[str]:
        """Pinned prompts that have too few answers now."""
        if self._repeated:
            tested = {pairing.prompt_id for pairing in self._pairings()}
            return [name for name in self._expected.counts if self._id_now(name) not in tested]
        return [name for name in self.pins.checkable if name not in self.now]

    @property
    def _by_size(self) -> bool:
        return bool(self.pins.weighable) and not (self._repeated and self._is_exact)

    def _is_weighed(self, prompt_id: str) -> bool:
        levels = (None, "logprobs", "text") if self._repeated else (None, "logprobs")
        if not (self._by_size and self._level in levels and prompt_id in self.pins.weighable):
            return False
        return bool(self.pairs[prompt_id].series or self.pairs[prompt_id].is_emptied)

    def _is_new(self, prompt_id: str, expected: Expected | None = None) -> bool:
        expected = expected or self._expected
        now, then = expected.digests(self.now[prompt_id].main), expected.counts.get(prompt_id)
        return bool(now and then and now.keys().isdisjoint(then))

    def _misses_text(self, prompt_id: str) -> bool:
        """A new text, which no logprobs have judged."""
        if self._level == "outcome" or prompt_id not in self._expected.repeating:
            return False
        if self._is_weighed(prompt_id):
            pair = self.pairs[prompt_id]
            return self._is_new(prompt_id) and pair.has_changed and not pair.is_weighed
        return self._is_new(prompt_id)

    def _misses_outcome(self, prompt_id: str) -> bool:
        outcomes = self.pins.outcomes if self._level in (None, "outcome") else None
        if outcomes is None or prompt_id not in outcomes.repeating:
            return False
        return self._is_new(prompt_id, outcomes)

    def _has_collapsed(self, prompt_id: str) -> bool:
        is_rubbish_now = all(map(has_collapsed, self.now[prompt_id].main))
        return is_rubbish_now and self._is_new(prompt_id)

    def _collapsed(self) -> Iterator[Gate]:
        if prompts := list(filter(self._has_collapsed, self.now)):
            said = f"On {counted(len(prompts), 'prompt')} the answer collapses into repetition."
            yield Gate(name="collapsed", status="fail", message=said, prompts=prompts)

    def _by_new_answers(self, name: str) -> Iterator[Gate]:
        pins, level, is_alone = self.pins, self._level, name == "changed"
        if level != "outcome":
            missed = list(filter(self._misses_text, self.now))
            if pins.can_match_text and (missed or is_alone):
                yield self._within(name, "answer", missed, self._expected)
            elif is_alone and not (pins.outcomes and level is None):
                said = "No logprobs were weighed, and the pinned text repeats too little to match."
                yield Gate(name=name, status="inconclusive", message=said)
        if pins.outcomes and level in (None, "outcome"):
            missed = list(filter(self._misses_outcome, self.now))
            yield self._within("outcomes", "outcome", missed, pins.outcomes)

    def _within(self, name: str, noun: str, missed: list[str], expected: Expected) -> Gate:
        said = (
            f"The {noun} is new on {len(missed):,} of {counted(len(self.now), 'prompt')}, and"
            f" the noise seen while pinning allows {expected.most:,}."
        )
        status: GateStatus = "fail" if len(missed) > expected.most else "pass"
        shifted = [name for name in missed if self._has_shifted(name, expected)]
        if len(shifted) > expected.max_shifts and status == "pass":
            status, missed = "fail", shifted
            said = (
                f"The {noun} is new on {len(shifted):,} of {counted(len(self.now), 'prompt')} that"
                " never varied, it repeats, and nothing shows that rounding explains it."
            )
        elif missed and status == "pass" and not self.pins.runs:
            status = "inconclusive"
            said += " Digests cannot show that it is only noise; `askagain pin --base-url` can."
        return Gate(name=name, status=status, message=said, prompts=missed)

    def _has_shifted(self, prompt_id: str, expected: Expected) -> bool:
        """A prompt that never varied has another answer, again and again, and at no near tie."""
        now, pair = expected.digests(self.now[prompt_id].main), self.pairs.get(prompt_id)
        repeats = len(now) == 1 and now.total() > 1
        return bool(
            pair and prompt_id in expected.steady and repeats and pair.reading != "near_tie"
        )

    def _exact(self) -> Gate:
        pairings = self._pairings(least=1)
        outside = {
            each.prompt_id: count
            for each in pairings
            if (count := sum(n for variant, n in each.a.items() if variant not in each.b))
        }
        moved = [
            name
            for name, pair in self.pairs.items()
            if self._is_weighed(name) and pair.a.is_steady and not pair.is_identical
        ]
        total = sum(each.a.total() for each in pairings)
        if outside:
            said = f"{sum(outside.values()):,} of {total:,} responses are not pinned variants, on:"
            said += f" {listed(list(outside))}."
        elif moved:
            said = f"The logprobs changed on {len(moved):,} of {counted(len(self.now), 'prompt')},"
            said += " and no change is allowed."
        else:
            said = f"Nothing changed in {counted(total, 'response')}."
        status: GateStatus = "fail" if outside or moved else "pass"
        return Gate(name="exact", status=status, message=said, prompts=list(outside) or moved)

    def _pairings(self, least: int = 2) -> list[Pairing]:
        return self._paired(self.now, least)

    def _settled(self) -> list[Pairing]:
        assert self._repeated
        arm = self._repeated.arm
        return self._paired({n: less_cold(each, arm) for n, each in self.now.items()}, 2)

    def _paired(self, now: dict[str, Answers], least: int) -> list[Pairing]:
        pairings = []
        for name, answers in now.items():
            ours, theirs = self._expected.digests(answers.main), self._expected.counts.get(name)
            if self._counts_lost and self._repeated:
                lost = self._repeated.failed.get(answers.prompt.id, ())
                ours.update(f"lost {number}" for number in range(len(lost)))
            if theirs and min(ours.total(), theirs.total()) >= least:
                prompt_id = answers.prompt.id
                pairings.append(Pairing(prompt_id, prompt_id, Counter(ours), Counter(theirs)))
        return pairings

    def _id_now(self, prompt_id: str) -> str | None:
        return self.now[prompt_id].prompt.id if prompt_id in self.now else None

    def _allow_for_a_restart(self, gate: Gate) -> None:
        """A cache makes a run's repeats copies of one rounding, but the tests need independence."""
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
                " restart. `askagain pin --base-url` and `askagain check --base-url` can."
            )

    def _change_from_digests(self, prompt_id: str) -> ChangedAnswer:
        answers = self.now[prompt_id]
        pinned = next(each for each in self.pins.baseline.prompts if each.id == prompt_id)
        usual = answers.variants[0]
        is_path = self._level == "outcome" and self._repeated and self._repeated.run.trace
        return ChangedAnswer(
            prompt_id=answers.prompt.id,
            prompt=clipped(answers.prompt.text, _PROMPT_SHOWN),
            a=next(iter(pinned.texts), None),
            b=(answers.main[0].outcome if is_path else None) or quoted(usual),
        )

"""An endpoint's answers against its pins, a prompt at a time, so that a check can stop early."""

from collections.abc import Iterator
from dataclasses import replace

from askagain.analysis.arm_results import ArmResults
from askagain.analysis.distance.confounds import confound_warnings, confounds_of
from askagain.analysis.distance.meetings import Meeting, gravest_first
from askagain.analysis.distance.sides import Answers
from askagain.analysis.distance.verdict import by_logprobs, measured
from askagain.analysis.gates.pinned_endpoints import Allowance, Key, Pins, outcome_of
from askagain.analysis.shifts import said_by
from askagain.schema.base import Level
from askagain.schema.baseline import Baseline, CheckResult, Gate, GateStatus
from askagain.schema.comparisons import Distance, Sameness
from askagain.schema.formatting import counted, listed, value_text
from askagain.schema.response import Response
from askagain.schema.run import Run

# So many give a failure its size.
_FEWEST_ASKED = 5
# Before its end, a check looks after every prompt, so each look must be very sure.
_EARLY_TAIL = 0.0005
_STATUS: dict[Sameness, GateStatus] = {
    "identical": "pass",
    "rounding": "pass",
    "different": "fail",
    "undecided": "inconclusive",
}


def is_check_of(run: Run, baseline: Baseline) -> bool:
    """Whether it is a fingerprint of the very prompts that the baseline holds."""
    if run.kind != "fingerprint" or run.redacted or not baseline.runs:
        return False
    ours, theirs = ([(p.id, p.neutral_body) for p in r.prompts] for r in (run, baseline.runs[0]))
    return ours == theirs


class Judge:
    def __init__(self, pins: Pins, *, exact: bool, level: Level | None) -> None:
        self.pins, self._is_exact, self._level = pins, exact, level
        self.meetings: dict[str, Meeting] = {}

    def take(self, prompt_id: str, responses: list[Response]) -> None:
        """All of a prompt's answers so far, with their outcomes."""
        pinned = self.pins.answers[prompt_id]
        # The floor is the baseline's alone, or a server could hide a change by being noisy.
        self.meetings[prompt_id] = Meeting(
            pinned, replace(pinned, main=responses, others=[], has_floor=False)
        )

    def wants_another(self, prompt_id: str) -> bool:
        """One stray response must not fail a check."""
        if prompt_id not in self.meetings:
            return True
        if self._is_exact:
            return False
        meeting = self.meetings[prompt_id]
        is_grave = (
            self._is_weighed(prompt_id)
            and meeting.has_changed
            and meeting.reading == "not_rounding"
        )
        return is_grave or self._misses_text(prompt_id) or self._misses_outcome(prompt_id)

    @property
    def has_failed(self) -> bool:
        """Whatever the other prompts would show."""
        if len(self.meetings) < _FEWEST_ASKED:
            return False
        return any(gate.status == "fail" for gate in self.gates(self.distance(is_early=True)))

    def distance(self, *, is_early: bool = False) -> Distance | None:
        met = [each for name, each in self.meetings.items() if self._is_weighed(name)]
        if not met or 2 * len(met) < len(self.meetings):
            return None
        distance = measured(met, _EARLY_TAIL) if is_early else measured(met)
        distance.verdict, distance.why = by_logprobs(distance, met)
        return distance

    def gates(self, distance: Distance | None) -> Iterator[Gate]:
        pins, level = self.pins, self._level
        if self._is_exact:
            yield self._exact()
            return
        if distance:
            grave = [each.prompt_id for each in distance.changes if each.reading != "near_tie"]
            status = _STATUS[distance.verdict]
            yield Gate(name="changed", status=status, message=distance.why, prompts=grave)
        if level != "outcome":
            missed = list(filter(self._misses_text, self.meetings))
            if pins.can_match_text and (missed or not distance):
                yield self._within("text" if distance else "changed", "answer", missed, pins.text)
            elif not distance and not (pins.outcomes and level is None):
                said = "No logprobs were weighed, and the pinned text repeats too little to match."
                yield Gate(name="changed", status="inconclusive", message=said)
        if pins.outcomes and level in (None, "outcome"):
            missed = list(filter(self._misses_outcome, self.meetings))
            yield self._within("outcomes", "outcome", missed, pins.outcomes)

    def is_new(self, prompt_id: str, key: Key = said_by) -> bool:
        meeting = self.meetings[prompt_id]
        return set(map(key, meeting.b.main)).isdisjoint(map(key, self.pins.expected(meeting.a)))

    def _is_weighed(self, prompt_id: str) -> bool:
        is_wanted = self._level in (None, "logprobs") and prompt_id in self.pins.weighable
        meeting = self.meetings[prompt_id]
        return is_wanted and bool(meeting.pairs or meeting.is_emptied)

    def _misses_text(self, prompt_id: str) -> bool:
        """A new text, which no logprobs have judged."""
        if self._level == "outcome" or prompt_id not in self.pins.text.variants:
            return False
        is_judged = self._is_weighed(prompt_id) and self.meetings[prompt_id].reading != "unknown"
        return self.is_new(prompt_id) and not is_judged

    def _misses_outcome(self, prompt_id: str) -> bool:
        outcomes = self.pins.outcomes if self._level in (None, "outcome") else None
        return bool(
            outcomes and prompt_id in outcomes.variants and self.is_new(prompt_id, outcome_of)
        )

    def _within(self, name: str, noun: str, missed: list[str], allowed: Allowance) -> Gate:
        said = (
            f"The {noun} is new on {len(missed):,} of {counted(len(self.meetings), 'prompt')}, and"
            f" the noise seen while pinning allows {allowed.most:,}."
        )
        status: GateStatus = "fail" if len(missed) > allowed.most else "pass"
        return Gate(name=name, status=status, message=said, prompts=missed)

    def _exact(self) -> Gate:
        key = outcome_of if self._level == "outcome" else said_by
        new = [name for name in self.meetings if self.is_new(name, key)]
        moved = [
            name
            for name, meeting in self.meetings.items()
            if self._is_weighed(name) and _was_steady(meeting.a) and not meeting.is_identical
        ]
        asked = counted(len(self.meetings), "prompt")
        if not (new or moved):
            return Gate(name="exact", status="pass", message=f"Nothing changed on {asked}.")
        what = "answer" if new else "logprobs"
        said = f"The {what} changed on {len(new or moved):,} of {asked}, and no change is allowed."
        return Gate(name="exact", status="fail", message=said, prompts=new or moved)


def judge_into(result: CheckResult, results: ArmResults, judge: Judge) -> None:
    """The gates, changes and notes of a whole run."""
    pins = judge.pins
    for prompt_id in pins.checkable:
        if responses := results.by_prompt.get(prompt_id):
            judge.take(prompt_id, responses)
    meetings = list(judge.meetings.values())
    result.distance = judge.distance()
    result.gates += judge.gates(result.distance)
    result.changes = gravest_first(
        [
            each.as_change()
            for name, each in judge.meetings.items()
            if judge.is_new(name) and (not each.a.is_free or judge.is_new(name, outcome_of))
        ]
    )
    unasked = [name for name in pins.checkable if name not in judge.meetings]
    if unasked and not any(gate.status == "fail" for gate in result.gates):
        said = f"{counted(len(unasked), 'prompt')} got no answer: {listed(unasked)}."
        result.gates.append(
            Gate(name="coverage", status="inconclusive", message=said, prompts=unasked)
        )
    if 2 * sum(map(_is_replayed, meetings)) > len(meetings):
        said = "A response cache gave the pinned responses back, ids and all. Turn it off."
        result.gates = [Gate(name="replayed", status="inconclusive", message=said)]
    for warning in confound_warnings(meetings, "the pinned one", "this server"):
        result.add_warning(warning)
    if pins.is_sampled:
        result.notes.append(
            "The answers are sampled, so this checks the model's token probabilities and not its"
            " sampler. `askagain compare` on the baseline and the server tests both."
        )
    result.notes += [
        f"{each.name}: {value_text(each.a)} when pinned, {value_text(each.b)} now."
        for each in confounds_of(meetings, [])
    ]
    if pins.dropped:
        result.notes.append(f"Not checked, since they never repeated: {listed(pins.dropped)}.")


def _was_steady(answers: Answers) -> bool:
    return Meeting(answers, answers).is_identical


def _is_replayed(meeting: Meeting) -> bool:
    def stamp(response: Response) -> tuple[str | None, int | None, str]:
        return response.id, response.created, response.text

    pinned = {stamp(r) for r in meeting.a.main + meeting.a.others if r.id and r.created}
    return len(pinned) > 1 and pinned.issuperset(map(stamp, meeting.b.main))

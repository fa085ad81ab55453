"""Asking the reference again between stages, since a server may change and stay changed."""

from dataclasses import dataclass, replace

from askagain.diagnosis.findings.evidence import Result, is_answer
from askagain.diagnosis.findings.lasting import LASTING, REPEATS_OF_A_CHANGE, answers_since_a_break
from askagain.diagnosis.search.planner import PlannedBatch, Steps
from askagain.diagnosis.search.probing import Prober, Question
from askagain.difference.alignment import generated_text
from askagain.schema.batches import Purpose, Setup
from askagain.schema.plan import Prompt

_GLANCE = 2
# Noise gives two odd answers and then a few usual ones often enough.
_AFTER_A_STRAY = 12


@dataclass
class Watch:
    prober: Prober
    whole: Setup
    """The reference, at its first length."""
    prompt: Prompt
    floor: float = 0
    """How far calm answers had strayed when it last looked, and found all as before."""
    _steps_seen: int = 0

    def has_changed(self, *, in_full: bool = False) -> Steps[bool]:
        """After a change, the usual answers are learnt afresh. That is done only once."""
        planner = self.prober.planner
        if planner.evidence.steps == self._steps_seen and not in_full:
            return False
        setup = self.whole if in_full or not self._is_a_glance_enough else self._glance
        seen = yield from self._ask(setup, "watch", 1)
        has_changed = bool(seen) and seen[0].distance > self.floor and not planner.evidence.rebased
        if has_changed:
            seen += yield from self._ask(setup, "watch", REPEATS_OF_A_CHANGE)
            is_steady = len({generated_text(result.response) for result in seen}) == 1
            has_changed = is_steady and all(result.distance > self.floor for result in seen)
        if has_changed:
            yield from self._ask(setup, "rebase", 1)
        self.floor, self._steps_seen = planner.so_far.noise_floor, planner.evidence.steps
        return has_changed

    def explains(self, stray: Result) -> Steps[bool]:
        """A calm answer that strayed may have been the first of a change, and no noise at all."""
        planner = self.prober.planner
        if planner.evidence.rebased or not answers_since_a_break(planner.evidence, stray):
            return False
        watch = replace(self, prompt=stray.prompt, floor=0)
        while 0 < answers_since_a_break(planner.evidence, stray) < _AFTER_A_STRAY:
            if not (yield from watch._ask(stray.setup, "watch", 1)):
                return False
        if not answers_since_a_break(planner.evidence, stray):
            return False
        yield from watch._ask(stray.setup, "rebase", 1)
        self.floor, self._steps_seen = planner.so_far.noise_floor, planner.evidence.steps
        return True

    @property
    def _glance(self) -> Setup:
        return self.whole.but(cap=min(_GLANCE, self.whole.cap or _GLANCE))

    @property
    def _is_a_glance_enough(self) -> bool:
        """Logprobs show a change at once, unless it is in how an answer ends."""
        planner = self.prober.planner
        usual = planner.evidence.usual_answers(planner.arm(self.whole).name, self.prompt.id)
        answers = [each.response for each in planner.evidence.results if each.setup == self.whole]
        return bool(self.whole.logprobs) and all(each.capped for each in usual or answers[:1])

    def _ask(self, setup: Setup, purpose: Purpose, times: int) -> Steps[list[Result]]:
        probe = self.prober.probe(Question(LASTING, setup, setup, ()), purpose, self.floor)
        batch = PlannedBatch("anchor", setup, [self.prompt] * times)
        results = yield from self.prober.planner.send([batch], probe)
        return [result for result in results if is_answer(result.response)]

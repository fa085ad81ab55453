"""Adding places until a difference's size is known: more answers, and answers read again."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice

from askagain import limits
from askagain.diagnosis.factors.factor import Facts
from askagain.diagnosis.findings.evidence import Result, is_answer
from askagain.diagnosis.findings.sizes import GENERATION
from askagain.diagnosis.search.planner import PlannedBatch, Steps
from askagain.diagnosis.search.probing import Prober, Question, batches_of
from askagain.difference.divergence import LOOP
from askagain.schema.batches import Probe, Setup
from askagain.schema.plan import Prompt
from askagain.schema.sizes import Size

LONG_ANSWER, _THOROUGH_ANSWER = 64, 256
_OPENING_WORDS = 200
# Where each place costs a request.
_STRIDE = 4
_ROUNDS, _THOROUGH_ROUNDS = 4, 10
_PROMPTS_A_ROUND = 4
_REREAD_A_ROUND = 2


@dataclass
class Sizer:
    prober: Prober
    facts: Facts
    prompts: Sequence[Prompt]

    def check_generation(self, least: int = 1) -> Steps[None]:
        """A short answer first, to prove that this server can reread at all."""
        planner, base = self.prober.planner, self.facts.base
        planner.activity = "having answers read again"
        if not base.logprobs:
            return
        calm = [
            result
            for result in planner.evidence.results
            if result.arm.role == "reference" and result.side == "anchor" and _has_tokens(result)
        ]
        longest = sorted(calm, key=lambda result: -(result.response.completion_tokens or 0))
        yield from planner.reread(longest[:1], 3 * _STRIDE, self._cap, limits.PREFILL_BATCH)
        if not any(each.way for each in planner.evidence.readings.values()):
            return
        ranked = dict.fromkeys(result.source for result in longest)
        self.prompts = sorted(self.prompts, key=lambda prompt: prompt.id not in list(ranked)[:1])
        probe = self.prober.probe(Question(GENERATION, base, base, ()), "size", 0)
        words = min(_OPENING_WORDS, self.facts.room)
        after_an_opening = self.facts.calm.but(openings=(words,))
        for count, prompt in enumerate(islice(cycle(self.prompts), max(self._rounds, least)), 1):
            yield from self._long_answer(after_an_opening, prompt, probe, limits.PREFILL_BATCH)
            size = planner.so_far.sizes.generation
            # An accusation takes a second answer.
            needed = max(least, 1 if size and size.kind == "rounding" else 2)
            if count >= needed and _is_known(size):
                return

    def size_factor(self, question: Question, least: int = 1) -> Steps[None]:
        """`least` long answers are read again, if that works here, for a fault that begins late."""
        planner, codes = self.prober.planner, {question.factor, *question.only_with}
        is_grave = any(result.distance >= LOOP for result in planner.so_far.tried_for(codes))
        if is_grave or not question.tried.logprobs or not question.control.logprobs:
            return
        probe = self.prober.probe(question, "size", 0)
        for prompt in islice(cycle(self.prompts), 0 if question.tried.rows else least):
            size = planner.so_far.sizes.of(codes)
            if planner.so_far.sizes.trusts_readings and not (size and size.kind == "corruption"):
                yield from self._long_answer_under(question, prompt, probe)
        yield from self._add_places(question, probe, lambda: planner.so_far.sizes.of(codes))

    def size_alone(self) -> Steps[None]:
        planner, base = self.prober.planner, self.facts.base
        strays = [result.distance for result in planner.so_far.calm if result.distance]
        if strays and max(strays) < LOOP and base.logprobs:
            question = Question("alone", base, base, ())
            yield from self._add_places(
                question,
                self.prober.probe(question, "size", 0),
                lambda: planner.so_far.sizes.alone(planner.so_far.calm),
            )

    def _add_places(
        self, question: Question, probe: Probe, size_now: Callable[[], Size | None]
    ) -> Steps[None]:
        planner, turns = self.prober.planner, cycle(self.prompts)
        tried = question.tried.but(cap=self.facts.base.cap)
        # Fresh tags make a few prompts into many.
        is_few = len(self.prompts) < _PROMPTS_A_ROUND and tried.rows != "choices"
        tried = tried.but(fresh=tried.fresh or is_few)
        usuals = tuple(each.but(cap=tried.cap) for each in question.usuals)
        asked = Question(question.factor, tried, question.control, usuals, question.only_with)
        for _ in range(self._rounds):
            if _is_known(size_now()):
                return
            results: list[Result] = []
            prompts = list(islice(turns, _PROMPTS_A_ROUND))
            for batch in batches_of(prompts, tried, 1 if tried.rows else _PROMPTS_A_ROUND):
                results += yield from self.prober.put(asked, batch, probe)
            forked = [r for r in results if r.in_text and _has_tokens(r) and not r.setup.rows]
            if planner.so_far.sizes.trusts_readings and not _is_known(size_now()):
                forked.sort(key=lambda result: -result.distance)
                yield from planner.reread(forked[:_REREAD_A_ROUND], _STRIDE // 2, self._cap)

    def _long_answer(
        self, setup: Setup, prompt: Prompt, probe: Probe, batch: int = 0
    ) -> Steps[None]:
        planner, long = self.prober.planner, setup.but(cap=self._cap, fresh=True)
        results = yield from planner.send([PlannedBatch("tried", long, [prompt])], probe)
        yield from planner.reread(list(filter(_has_tokens, results)), _STRIDE, self._cap, batch)

    def _long_answer_under(self, question: Question, prompt: Prompt, probe: Probe) -> Steps[None]:
        """Where only logprobs have moved so far, its usual answer may show it to the eye."""
        planner = self.prober.planner
        is_shown = any(r.in_text for r in planner.so_far.tried_for({question.factor}))
        if is_shown or not question.usuals:
            yield from self._long_answer(question.tried, prompt, probe)
            return
        long = question.changed(cap=self._cap)
        usual = self.facts.calm.but(cap=self._cap)
        long = replace(long, tried=long.tried.but(fresh=True), usuals=(usual,))
        results = yield from self.prober.put(long, [prompt], probe)
        yield from planner.reread(list(filter(_has_tokens, results)), _STRIDE, self._cap)

    @property
    def _cap(self) -> int:
        """The user's own limit holds here too."""
        usual = _THOROUGH_ANSWER if self.facts.depth == "thorough" else LONG_ANSWER
        wanted = max(usual, self.facts.base.cap or 0)
        return min(wanted, self.prober.planner.settings.get("max_tokens") or wanted)

    @property
    def _rounds(self) -> int:
        return _THOROUGH_ROUNDS if self.facts.depth == "thorough" else _ROUNDS


def _is_known(size: Size | None) -> bool:
    return size is not None and size.kind != "unknown"


def _has_tokens(result: Result) -> bool:
    tokens = result.response.tokens
    return is_answer(result.response) and bool(tokens and tokens.text)

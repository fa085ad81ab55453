"""The experiment that has a server reread answers, which is to score their tokens.

First the server rereads an answer of its own, to prove that rereading works on it. Then it rereads
the answers that the user gave. If a verdict then depends on how far this server rounds, a few of
the requests are also sent cold, warm and under a light load.
"""

from askagain import limits
from askagain.errors import InputError
from askagain.option_names import option
from askagain.options import Settings, declared_in
from askagain.rereading.answers import GIVEN, OWN, Given
from askagain.rereading.verdicts import lacks_a_floor
from askagain.runner.cost import Cost, likely_input, max_input
from askagain.runner.events import Outlook
from askagain.runner.experiment import Done, Experiment
from askagain.runner.floor_steps import BUSY, WARM, busy_step, shortest, warm_step, with_a_step
from askagain.runner.requests import dialect_of, min_cap_of
from askagain.runner.settings import check_single, single_overrides, values_of
from askagain.schema.batches import Batch, Setup
from askagain.schema.plan import Arm, Step
from askagain.schema.readings import Reread
from askagain.schema.response import Response
from askagain.schema.run import Run

NOT_FOR_REREADING = [
    *(name for name, declared in declared_in(Settings).items() if declared.option.is_audit_only),
    *("n", "k", "max_tokens", "stream", "logprobs"),
]
_OWN_TOKENS, _OWN_STRIDE = 64, 3
_TRIES = 10
_FLOOR_PROMPTS, _FLOOR_CAP = 4, {"max_tokens": 24}


class Rereading(Experiment):
    """The experiment behind `askagain reread`."""

    kind = "reread"
    needs = frozenset({"cache_switch"})

    def __init__(self, given: Given, settings: Settings) -> None:
        check_single(settings, NOT_FOR_REREADING, "A rereading")
        super().__init__(given.prompts, settings)
        self.answers = [answer.model_copy() for answer in given.answers]
        stated = {prompt.body.get("temperature") for prompt in given.prompts.prompts} - {None}
        if "temperature" in settings and stated - set(values_of(settings, "temperature")):
            raise InputError(
                f"The request has a temperature of its own. Leave {option('temperature')} out."
            )

    def next(self, run: Run) -> Step | Done:
        """Ask for the server's own answer, then its rereading, then that of the given answers."""
        if not run.steps:
            return self._first_step()
        read = {reading.key: reading for reading in run.readings}
        own = [response for response in run.responses if response.arm == OWN]
        if len(run.steps) == 1 and not own[0].error and own[0].tokens:
            return Step(rereads=[_reread(own[0], _OWN_STRIDE)])
        given = [response for response in run.responses if response.arm == GIVEN]
        if unread := [answer for answer in given if answer.key not in read]:
            return Step(rereads=[_reread(answer, 1) for answer in unread])
        # Where rereading does not work, a given answer can only be compared with the server's
        # own, up to their divergence point.
        lacking = {
            answer.prompt_id: None for answer in given if answer.tokens and not read[answer.key].way
        }
        asked = [name for name in lacking if all(response.prompt_id != name for response in own)]
        if asked:
            return Step(volleys=list(map(_batch, asked)))
        return _floor_step(run) or Done("planned")

    def is_an_extra(self, run: Run) -> bool:
        return any(batch.arm in (WARM, BUSY) for batch in run.steps[-1].volleys)

    def outlook(self) -> Outlook:
        return Outlook("reading", 1, is_even=False)

    def ceiling(self, run: Run) -> Cost:
        """Return the most that the rereading can cost.

        At worst each token takes a request, with the whole prompt before it.
        """
        sizes = {prompt.id: max_input(dialect_of(run), prompt.body) for prompt in run.prompts}
        lengths = [(sizes[answer.prompt_id], _max_tokens(answer)) for answer in self.answers]
        lengths.append((max(sizes.values()), _OWN_TOKENS))
        requests = sum(2 * (tokens + _TRIES) for _, tokens in lengths) + len(sizes)
        inputs = sum(2 * (tokens + _TRIES) * (size + tokens) for size, tokens in lengths)
        outputs = (requests + _TRIES * len(lengths)) * min_cap_of(run) + len(sizes) * _OWN_TOKENS
        likely = sum(tokens * (likely_input(size, 1) + tokens // 2) for size, tokens in lengths)
        # Where one request scores a whole answer, the prompt is read only once.
        at_once = sum(likely_input(size, 1) + tokens for size, tokens in lengths)
        cost = Cost(requests, inputs + sum(sizes.values()), outputs, 0, 0, None, (at_once, likely))
        cost = cost.with_others(run.server.trial_requests, run.server.trial_tokens)
        own, prompts = run.arm(OWN), shortest(run.prompts, _FLOOR_PROMPTS)
        cost = with_a_step(cost, run, warm_step(run, own, prompts, _FLOOR_CAP))
        return with_a_step(cost, run, busy_step(run, own, prompts, _FLOOR_CAP))

    def _first_step(self) -> Step:
        """Declare both arms, and ask for the server's own answer to the first prompt."""
        ids, overrides = (
            [prompt.id for prompt in self.prompts.prompts],
            single_overrides(self.given),
        )
        own = Arm(
            name=OWN,
            role="reference",
            n=1,
            k=1,
            cache="bypass",
            stream=False,
            logprobs=True,
            overrides=overrides | {"max_tokens": _OWN_TOKENS, "top_logprobs": limits.TOP_LOGPROBS},
            prompts=ids,
            setup=Setup(cache="bypass", before=()),
        )
        repeats = max(answer.repeat for answer in self.answers) + 1
        given = Arm(name=GIVEN, role="given", n=repeats, overrides=overrides, prompts=ids)
        return Step(
            prompts=self.prompts.prompts,
            arms=[own, given],
            volleys=[_batch(ids[0])],
            headline_arm=GIVEN,
        )


def _floor_step(run: Run) -> Step | None:
    """Plan the next way to show the server's rounding, while a verdict depends on that."""
    if not lacks_a_floor(run):
        return None
    own, arms = run.arm(OWN), {arm.name for arm in run.arms}
    answers = {response.prompt_id: response for response in run.responses if response.arm == OWN}
    prompts = shortest(run.prompts, _FLOOR_PROMPTS)
    if unasked := [prompt.id for prompt in prompts if prompt.id not in answers]:
        return Step(volleys=list(map(_batch, unasked)))
    prompts = [prompt for prompt in prompts if answers[prompt.id].tokens]
    if prompts and WARM not in arms:
        return warm_step(run, own, prompts, _FLOOR_CAP)
    return busy_step(run, own, prompts, _FLOOR_CAP)


def _batch(prompt_id: str) -> Batch:
    """Return a batch of one request for the server's own answer to a prompt."""
    return Batch(arm=OWN, side="anchor", requests=[(prompt_id, 0)])


def _reread(answer: Response, stride: int) -> Reread:
    """Return the instruction to reread an answer, at every `stride`th token."""
    arm, prompt_id, repeat = answer.key
    max_tokens = limits.REREAD_TOKENS
    batch = limits.PREFILL_BATCH if arm == OWN else 0
    return Reread(
        arm=arm, prompt_id=prompt_id, repeat=repeat, stride=stride, batch=batch, most=max_tokens
    )


def _max_tokens(answer: Response) -> int:
    """Return the most tokens of this answer that may be reread."""
    return min(answer.completion_tokens or len(answer.text.encode()), limits.REREAD_TOKENS)

"""The faults that a run's own responses show, and the checks that those fail.

This is all that an audit, a comparison, a trace or a gate knows of whether its server works.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from askagain.analysis.health.messages import parsing_sign, special_token_sign
from askagain.analysis.health.nonsense import nonsense_sign
from askagain.analysis.health.prompts import (
    is_rendered_bare,
    template_sign,
    tokens_needed,
    truncation_sign,
)
from askagain.analysis.health.signs import Request, Sign, code_of, verdict_on
from askagain.dialects import DIALECTS, dialect_named
from askagain.engines.fault_advice import advice_on
from askagain.schema.checks import CheckCode, HealthCheck
from askagain.schema.formatting import counted
from askagain.schema.plan import Prompt
from askagain.schema.response import Response
from askagain.schema.run import Run

Finder = Callable[[Request, Response], Sign | None]

# A sampled model slips now and then. From this share on, it is the server's doing.
_CLEAR_SHARE = 0.05
# Nonsense that strikes only some answers is a difference, which has a warning of its own.
_NONSENSE_SHARE = 0.8


class Answered(NamedTuple):
    request: Request
    response: Response


@dataclass(frozen=True)
class RunFault:
    """The responses of a run that show one check's fault."""

    code: CheckCode
    first: Answered
    sign: Sign
    """What the first of them shows."""
    hits: Counter[str]
    """How many show it, by prompt id."""
    tries: Counter[str]

    @property
    def is_clear(self) -> bool:
        """Tell whether it is common enough to fail the check, and is no rare slip of the model."""
        hits, tries = self.hits.total(), self.tries.total()
        if self.code in ("template", "truncation"):
            return True
        if self.code == "nonsense":
            return hits >= max(_NONSENSE_SHARE * tries, 2)
        on_one_prompt = any(
            count > max(self.tries[name] / 2, 1) for name, count in self.hits.items()
        )
        return on_one_prompt or hits >= max(_CLEAR_SHARE * tries, 2)

    def as_check(self) -> HealthCheck:
        (request, response), hits, tries = self.first, self.hits.total(), self.tries.total()
        advice = advice_on(
            self.sign.kind,
            request.server,
            tokens=tokens_needed(request, response),
            num_ctx=request.sets_its_context,
        )
        return HealthCheck(
            code=self.code,
            status="failed",
            kind=self.sign.kind,
            summary=f"{verdict_on(self.sign.kind)}.",
            evidence=f"That shows in {hits:,} of {counted(tries, 'response')}, on"
            f" {counted(len(self.hits), 'prompt')}."
            f" One to {response.prompt_id} {self.sign.quoted}.",
            advice=advice.text,
            setting=advice.setting,
            hits=hits,
            tries=tries,
        )


def failed_checks(faults: Iterable[RunFault]) -> list[HealthCheck]:
    """Return the checks that a run with these faults fails."""
    return [fault.as_check() for fault in faults if fault.is_clear]


def faults_in(run: Run) -> list[RunFault]:
    """Find every fault that some response of the run shows. A redacted run has no text for that."""
    if run.redacted or run.kind in ("import", "function"):
        return []
    # Most repeats are alike, so each distinct response is judged once.
    groups: dict[Hashable, list[Answered]] = {}
    for answered in answers_in(run):
        request, response = answered
        if not (response.error or response.vectors):
            key = id(request), response.text, response.reasoning, response.finish_reason
            groups.setdefault((key, response.prompt_tokens), []).append(answered)
    tries: Counter[str] = Counter()
    for first, *others in groups.values():
        tries[first.response.prompt_id] += 1 + len(others)
    # A repeat's count may leave out cached tokens, so only a prompt's highest count is believed.
    highest: Counter[str] = Counter()
    for (_, response), *_ in groups.values():
        highest[response.prompt_id] = max(highest[response.prompt_id], response.prompt_tokens or 0)
    counted_whole = [
        group
        for group in groups.values()
        if (group[0].response.prompt_tokens or 0) == highest[group[0].response.prompt_id]
    ]
    found = [
        *(
            _fault(find, counted_whole, tries)
            for find in (_with_the_rendering(run), truncation_sign)
        ),
        *(
            _fault(find, groups.values(), tries)
            for find in (special_token_sign, parsing_sign, nonsense_sign)
        ),
    ]
    return [fault for fault in found if fault and (fault.is_clear or fault.code != "nonsense")]


def answers_in(run: Run) -> Iterator[Answered]:
    """Yield each response of a run with its request. Those of a trace are its calls."""
    prompts = {prompt.id: prompt for prompt in run.prompts}
    if run.trace:
        for call in (call for program_run in run.trace.runs for call in program_run.steps):
            yield Answered(_traced(run, prompts[call.response.prompt_id], call.api), call.response)
        return
    requests: dict[tuple[str, str], Request] = {}
    for response in run.responses:
        if (key := (response.arm, response.prompt_id)) not in requests:
            prompt = prompts[response.prompt_id]
            group = run.arm(response.arm).group_of(prompt.source or prompt.id)
            parameters = group.flat() if group else {}
            requests[key] = Request(prompt.neutral_body, parameters, run.server, run.api)
        yield Answered(requests[key], response)


def _traced(run: Run, prompt: Prompt, api: str) -> Request:
    parameters = dialect_named(api).common_form(prompt.body) if api in DIALECTS else prompt.body
    return Request(prompt.neutral_body, parameters, run.server, api)


def _with_the_rendering(run: Run) -> Finder:
    """Return the finder of a wrong template, which also reads a prompt that the engine rendered."""
    prompt_id, rendered = run.server.rendered or (None, "")

    def find(request: Request, response: Response) -> Sign | None:
        if response.prompt_id == prompt_id and is_rendered_bare(request, rendered):
            return Sign("no_template", "came from a prompt that the engine renders as bare text")
        return template_sign(request, response)

    return find


def _fault(find: Finder, groups: Iterable[list[Answered]], tries: Counter[str]) -> RunFault | None:
    hits: Counter[str] = Counter()
    shown: list[tuple[Answered, Sign]] = []
    for group in groups:
        request, response = group[0]
        rows = response.rows if find in (special_token_sign, parsing_sign) else ()
        if sign := next(filter(None, (find(request, row) for row in rows or [response])), None):
            hits[response.prompt_id] += len(group)
            shown.append((group[0], sign))
    if not shown:
        return None
    first, sign = shown[0]
    return RunFault(code_of(sign.kind), first, sign, hits, tries)

"""The answers of a diagnosis that its page shows token by token."""

from askagain.diagnosis.findings.so_far import SoFar
from askagain.difference.size import size_of
from askagain.difference.size_words import in_brief
from askagain.reread.verdicts import shown_by_gaps
from askagain.schema.formatting import prompt_excerpt
from askagain.schema.readings import RereadAnswer

_MAX_SHOWN = 3


def most_telling_rereadings(so_far: SoFar) -> list[RereadAnswer]:
    """Those with the largest gaps."""
    evidence, answers = so_far.evidence, []
    for result in evidence.results:
        series = evidence.reread_series(result)
        if series and (size := size_of([series])):
            is_wrong = size.kind == "corruption" and size.stretch
            answers.append(
                RereadAnswer(
                    prompt_id=result.prompt.id,
                    prompt=prompt_excerpt(result.prompt.text),
                    repeat=result.response.repeat,
                    kind=size.kind,
                    basis="logprobs",
                    evidence=f"From arm {result.arm.name}. {in_brief(size)}",
                    size=size,
                    wrong_from=size.stretch.begins_at if is_wrong and size.stretch else None,
                    shown=shown_by_gaps(result.response, series),
                )
            )
    return sorted(answers, key=lambda each: -(each.size.gap if each.size else 0))[:_MAX_SHOWN]

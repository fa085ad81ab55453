"""Consistent hiding of secrets across the runs of a comparison.

What a run hides depends on the environment that it was made in. If one run has a placeholder where
another has the secret itself, their texts differ although the server said the same. So before two
runs are compared, each secret of one is found in the other by the text around it, and hidden there
too. A one-byte checksum keeps another value in the same place from passing for the secret.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from askagain.comparison.matching import Keys, content_keys, matches
from askagain.dialects.request_parts import texts_of
from askagain.outcomes.builtin import builtin
from askagain.schema.base import short_digest
from askagain.schema.baseline import HiddenSpan
from askagain.schema.response import Response
from askagain.schema.run import Run
from askagain.schema.sealing import working_copy
from askagain.secrecy import names
from askagain.secrecy.placeholders import OPENING, PLACEHOLDER
from askagain.secrecy.scrubber import Scrubber, checksum_of

_CONTEXT_CHARACTERS = 8
_MAX_SECRET_LENGTH = 4096
_END_OF_TEXT = "\0"
# A secret is found only once those before it in the text are hidden, which takes a round each.
_MAX_ROUNDS = 8

SpansByPrompt = Mapping[str, Sequence[HiddenSpan]]


def hide_secrets_consistently(runs: Sequence[Run]) -> list[Run]:
    """Return the runs with each one's secrets hidden in all. One that needs no change is kept."""
    runs = list(runs)
    for _ in range(_MAX_ROUNDS):
        before = list(runs)
        for source in range(len(runs)):
            if spans := hidden_spans(runs[source]):
                keys = content_keys(runs[source].prompts)
                runs = [
                    run if index == source else with_spans_hidden(run, spans, keys)
                    for index, run in enumerate(runs)
                ]
        if all(old is new for old, new in zip(before, runs, strict=True)):
            break
    return runs


def hidden_spans(run: Run) -> dict[str, list[HiddenSpan]]:
    """Describe where the run's texts have placeholders, by prompt id."""
    spans = {
        prompt_id: [
            span
            for text in texts
            if OPENING in text
            for span in _spans_in(text, run.secret_checksums)
        ]
        for prompt_id, texts in _texts_by_prompt(run).items()
    }
    return {prompt_id: found for prompt_id, found in spans.items() if found}


def with_spans_hidden(run: Run, spans: SpansByPrompt, keys: Mapping[str, Keys]) -> Run:
    """Hide in a copy of `run` what another run hid. `keys` are those of the other's prompts.

    The run itself is returned if none of those secrets is in it.
    """
    their_ids = matches(content_keys(run.prompts), keys)
    scrubber, has_found = Scrubber(), False
    for prompt_id, texts in _texts_by_prompt(run).items():
        for span in spans.get(their_ids.get(prompt_id, prompt_id), ()):
            for text in texts:
                if secret := _secret_at(span, text, run.secret_checksums):
                    end = span.offset + len(secret)
                    is_positional = names.is_in_a_credentials_position(text, span.offset, end) and (
                        names.is_a_word(secret) or not names.is_distinctive(secret)
                    )
                    scrubber.hide_as(span.variable, secret, anywhere=not is_positional)
                    has_found = True
    if not has_found:
        return run
    prompts = [prompt.model_copy(deep=True) for prompt in run.prompts]
    responses = [response.model_copy(deep=True) for response in run.responses]
    for prompt in prompts:
        prompt.body, prompt.neutral = scrubber.value([prompt.body, prompt.neutral])
    scrubber.value(responses)
    _score_again(run, responses)
    checksums = scrubber.checksums() | run.secret_checksums
    # The copy keeps the digest of the run that it stands for.
    return working_copy(run, run.actual_sha256).model_copy(
        update={"prompts": prompts, "responses": responses, "secret_checksums": checksums}
    )


def with_secrets_back(
    run: Run, responses: Iterable[Response], scrubber: Scrubber
) -> list[Response]:
    """Return copies of the responses as the server gave them, as far as `scrubber` knows."""
    copies = [scrubber.with_secrets_restored(response).model_copy() for response in responses]
    for response in copies:
        response.outcome = response.outcome and scrubber.unhidden(response.outcome)
    _score_again(run, copies)
    return copies


def _score_again(run: Run, responses: Iterable[Response]) -> None:
    """Recompute a built-in outcome, since it is taken from the text as that is stored."""
    if run.outcome and run.outcome.source == "builtin":
        score = builtin(run.outcome.name)
        for response in responses:
            if not response.error:
                response.outcome_class, response.outcome = score(response)


def _texts_by_prompt(run: Run) -> dict[str, dict[str, None]]:
    """Return the distinct texts of each prompt and of its responses, in order, by prompt id."""
    texts = {prompt.id: dict.fromkeys(texts_of(prompt.body)) for prompt in run.prompts}
    for response in run.responses:
        arguments = (call.arguments for call in response.tool_calls)
        response_texts = [response.reasoning, response.content, *arguments, response.outcome or ""]
        texts[response.prompt_id] |= dict.fromkeys(response_texts)
    return texts


def _spans_in(text: str, checksums: Mapping[str, str]) -> Iterator[HiddenSpan]:
    """Describe each placeholder in the text by its offset and digests of the text around it."""
    for match in PLACEHOLDER.finditer(text):
        after = (text[match.end() :] + _END_OF_TEXT).partition(OPENING)[0][:_CONTEXT_CHARACTERS]
        yield HiddenSpan(
            variable=match[1],
            offset=match.start(),
            before=short_digest(text[: match.start()]),
            after=short_digest(after),
            after_length=len(after),
            checksum=checksums.get(match[1]),
        )


def _secret_at(span: HiddenSpan, text: str, checksums: Mapping[str, str]) -> str | None:
    """Return what stands in `text` where the other run has its placeholder, if that is the secret.

    `checksums` are those of the run that `text` is from, which may hide it under another name.
    """
    if len(text) <= span.offset or short_digest(text[: span.offset]) != span.before:
        return None
    if hidden := PLACEHOLDER.match(text, span.offset):
        is_another = len({span.checksum, checksums.get(hidden[1])} - {None}) > 1
        return None if hidden[1] == span.variable or is_another else hidden[0]
    rest = text[span.offset :][: _MAX_SECRET_LENGTH + span.after_length] + _END_OF_TEXT
    for length in range(1, len(rest)):
        if short_digest(rest[length : length + span.after_length]) == span.after:
            secret = rest[:length]
            if checksum_of(secret) == span.checksum:
                return secret
            # A file of version 3 has no checksums, so any single word is taken for its secret.
            if span.checksum is None and secret.split() == [secret]:
                return secret
    return None

"""Loading a set of distinct prompts from a built-in set's name, a file or Python values.

A draft is a prompt as it was read, before duplicates are merged and ids are assigned. A family is a
group of related prompts, which do not count as independent.
"""

import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path

from askagain import limits
from askagain.errors import InputError
from askagain.files.paths import shareable
from askagain.files.records import check_value
from askagain.files.tables import family_key
from askagain.files.text import read_source
from askagain.option_names import cli_or_python, option
from askagain.prompts import builtin
from askagain.prompts.bodies import Draft, Skipped, draft_of, text_draft
from askagain.prompts.formats import read_drafts
from askagain.schema.base import Json, short_digest
from askagain.schema.plan import Prompt, PromptSet

PromptSource = str | Path | Sequence[str | Json | list[Json]] | PromptSet
"""A built-in set's name, a file, or a list of texts, conversations and request bodies."""

# Inline prompts are recorded in the set's origin only up to this total length.
_MAX_ORIGIN_CHARACTERS = 2000


def load_prompts(
    source: PromptSource = builtin.DEFAULT,
    *,
    column: str | None = None,
    file_format: str | None = None,
    encoding: str | None = None,
    limit: int | None = None,
    sample_seed: int = 0,
) -> PromptSet:
    """Read prompts, merge identical ones, and take a seeded sample of at most `limit`."""
    if isinstance(source, PromptSet):
        prompts = source
    elif isinstance(source, str) and source in builtin.NAMES:
        prompts = builtin.builtin_set(source)
    elif isinstance(source, str | Path):
        prompts = _from_file(source, column, file_format, encoding, sampled=limit is not None)
        read_options = {"column": column, "file_format": file_format, "encoding": encoding}
        if str(source) != "-":
            prompts.origin = {"source": shareable(source)} | {
                key: value for key, value in read_options.items() if value
            }
    else:
        source = list(source)
        prompts = _distinct_prompts(
            "inline", itertools.starmap(_from_value, enumerate(source, 1)), []
        )
        if all(isinstance(item, str) for item in source):
            is_short = sum(map(len, source)) <= _MAX_ORIGIN_CHARACTERS
            prompts.origin = {"prompt": list(source)} if is_short else None
    if limit is not None:
        prompts = _sample(prompts, limit, sample_seed)
    if len(prompts.prompts) > limits.PROMPTS:
        raise _too_many(prompts.name)
    return prompts


def _from_file(
    path: str | Path,
    column: str | None,
    file_format: str | None,
    encoding: str | None,
    sampled: bool,
) -> PromptSet:
    """Read a file's prompts. If a sample will be taken, ten times as many rows are allowed."""
    try:
        exists = str(path) == "-" or Path(path).exists()
    except (OSError, ValueError):
        exists = False
    if not exists:
        raise InputError(
            f"{str(path)[:80]!r} is neither a file nor a built-in set ({', '.join(builtin.NAMES)})."
            f" To send it as a prompt, {cli_or_python('use --prompt', 'put it in a list')}."
        )
    source = read_source(path, encoding)
    max_rows = limits.PROMPTS * (10 if sampled else 1)
    rows = list(itertools.islice(read_drafts(source, column, file_format), max_rows + 1))
    if len(rows) > max_rows:
        raise _too_many(source.name)
    drafts = [row for row in rows if isinstance(row, Draft)]
    skipped = [row for row in rows if isinstance(row, Skipped)]
    if skipped and not drafts:
        raise source.error(skipped[0].line, str(skipped[0].why))
    prompts = _distinct_prompts(
        source.name, drafts, source.notes + _skipped_notes(skipped, len(rows))
    )
    return prompts.model_copy(update={"name": Path(source.name).name})


def _skipped_notes(skipped: list[Skipped], rows: int) -> list[str]:
    """Return a note on the rows that held no prompt, or no note if there are none."""
    if not skipped:
        return []
    shown = [f"line {row.line} ({row.why.cause})" for row in skipped[:3]]
    more = ", and more" if len(skipped) > len(shown) else ""
    return [f"Skipped {len(skipped):,} of {rows:,} rows, with no prompt: {', '.join(shown)}{more}."]


def _from_value(number: int, value: object) -> Draft:
    """Build a draft from the Python value that is prompt `number`, counted from 1."""
    try:
        check_value(value)
        draft = text_draft(value) if isinstance(value, str) else draft_of(value)
    except ValueError as error:
        raise InputError(f"Prompt {number}: {error}") from None
    draft.line = number
    return draft


def _distinct_prompts(name: str, drafts: Iterable[Draft], notes: list[str]) -> PromptSet:
    """Merge identical drafts into a prompt set, and give each prompt an id and a family.

    Prompts whose answers varied in an earlier run are listed as suspects, the most variable first.
    """
    by_body: dict[str, Draft] = {}
    lines: dict[str, int] = {}
    merged = 0
    for draft in drafts:
        notes += [note for note in draft.notes if note not in notes and len(notes) < 10]
        if by_body.setdefault(draft.identity, draft) is not draft:
            merged += 1
            by_body[draft.identity].suspicion += draft.suspicion
        elif draft.id and draft.id in lines:
            raise InputError(
                f"{name}, line {draft.line}: the id {draft.id} is also that of another prompt, "
                f"on line {lines[draft.id]}. Give each prompt its own."
            )
        elif draft.id:
            lines[draft.id] = draft.line
    if not by_body:
        raise InputError(f"There are no prompts in {name}. Add some.")
    if merged:
        notes.append(f"{merged} identical prompt{'s were' if merged > 1 else ' was'} merged.")
    prompts = []
    families: dict[str, str] = {}
    for number, draft in enumerate(by_body.values(), 1):
        prompt_id = draft.id or f"p{number}"
        while not draft.id and prompt_id in lines:
            prompt_id += "_"
        family = draft.family and families.setdefault(family_key(draft.family), draft.family)
        prompts.append(
            Prompt(
                id=prompt_id,
                family=family or prompt_id,
                body=draft.body,
                whole=draft.whole,
                verbatim=draft.is_command or "model" in draft.body,
                written=draft.written,
            )
        )
    suspicions = {
        prompt.id: draft.suspicion for prompt, draft in zip(prompts, by_body.values(), strict=True)
    }
    suspects = sorted(
        (prompt for prompt in prompts if suspicions[prompt.id]),
        key=lambda prompt: -suspicions[prompt.id],
    )
    return PromptSet(name=name, prompts=prompts, notes=notes, suspects=suspects)


def _sample(prompts: PromptSet, limit: int, seed: int) -> PromptSet:
    """Return a seeded sample of at most `limit` prompts, in their original order."""
    if limit < 1:
        raise InputError(f"{option('limit')} must be at least 1.")
    total = len(prompts.prompts)
    if limit >= total:
        return prompts
    # Ranking by digest gives the same sample in every Python version and for any row order.
    ranked = sorted(prompts.prompts, key=lambda prompt: short_digest([seed, prompt.body]))
    chosen = {prompt.id for prompt in ranked[:limit]}
    is_repeatable = prompts.origin is not None and "limit" not in prompts.origin
    sampling = {"limit": limit, "sample_seed": seed}
    return prompts.model_copy(
        update={
            "origin": (prompts.origin or {}) | sampling if is_repeatable else None,
            "prompts": [prompt for prompt in prompts.prompts if prompt.id in chosen],
            "suspects": prompts.suspects[:limit],
            "notes": [*prompts.notes, f"A sample of {limit} of the {total} prompts, seed {seed}."],
        }
    )


def _too_many(name: str) -> InputError:
    """Build the error for a source that has more prompts than the limit."""
    return InputError(
        f"{name} has more than the limit of {limits.PROMPTS:,} prompts. Split it, or take a "
        f"sample with {option('limit')}, which reads up to {10 * limits.PROMPTS:,}."
    )

"""Choosing an outcome function and applying it to a run.

An outcome function reduces a response to the value that is compared. It is either built in, or a
grader, which is the user's own Python function.
"""

import contextlib
import hashlib
import inspect
import sys
import types
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from askagain.errors import InputError
from askagain.option_names import option
from askagain.options import Grader
from askagain.outcomes.builtin import Outcome, Scorer, builtin, normal_form
from askagain.schema.response import Response
from askagain.schema.run import OutcomeFunction, Run
from askagain.secrecy.scrubber import Scrubber

# A grader that returns a boolean also gives the response a grade.
_GRADES = {"true": 1.0, "false": 0.0}


@dataclass(frozen=True)
class Scoring:
    """An outcome function: the description that a run file stores, and the code to call."""

    function: OutcomeFunction
    score: Scorer


def choose_scoring(
    outcome: str | None, grader: Grader | None, default: str | None = None
) -> Scoring | None:
    """Return the grader, the named outcome function or else the default, or None for none."""
    if outcome and grader:
        raise InputError(
            f"{option('outcome')} and {option('grader')} each define the outcome. Give only one."
        )
    if callable(grader):
        return _scoring_from_function(grader)
    if grader:
        return _load_grader(Path(grader))
    name = outcome or default
    return Scoring(OutcomeFunction(name=name), builtin(name)) if name and name != "none" else None


def scored(run: Run, scoring: Scoring | None, scrubber: Scrubber | None = None) -> Run:
    """Return a copy of the run in which every scorable response has this function's outcome.

    A grader sees the response with the secrets that the scrubber hid put back, so that no grade
    depends on the scrubbing.
    """
    scrubber = scrubber or Scrubber.of_environment()
    responses, is_grader = [], scoring is not None and scoring.function.source == "grader"
    for response in run.responses:
        kind = value = None
        if scoring and not response.error:
            kind, value = scoring.score(
                scrubber.with_secrets_restored(response) if is_grader else response
            )
            value = scrubber.value(value) if is_grader else value
        grade = _GRADES.get(value or "") if is_grader else response.grade
        scores = {"outcome_class": kind, "outcome": value, "grade": grade}
        responses.append(response.model_copy(update=scores))
    return run.model_copy(update={"outcome": scoring and scoring.function, "responses": responses})


def _scoring_from_function(function: Callable[[Response], Any]) -> Scoring:
    """Wrap a Python callable as a grader, identified by its name and a digest of its source."""
    name = getattr(function, "__name__", type(function).__name__)
    try:
        sha256 = hashlib.sha256(inspect.getsource(function).strip().encode()).hexdigest()
    except (OSError, TypeError):
        sha256 = None
    identity = OutcomeFunction(name=name, source="grader", sha256=sha256)
    return Scoring(identity, partial(_apply_grader, _checked_grader(function, name)))


def _load_grader(path: Path) -> Scoring:
    """Execute a Python file, and wrap the `outcome` function that it defines as a grader."""
    try:
        code = path.read_bytes()
    except OSError as error:
        raise InputError(
            f"Cannot read the grader {path}: {error.strerror}. Check the path."
        ) from None
    sha256 = hashlib.sha256(code.replace(b"\r\n", b"\n")).hexdigest()
    module = types.ModuleType(f"askagain_grader_{sha256[:8]}")
    module.__file__ = str(path)
    # Dataclasses look their module up by name while it is still being executed.
    sys.modules[module.__name__] = module
    try:
        with contextlib.redirect_stdout(sys.stderr):
            exec(compile(code, path.name, "exec"), module.__dict__)
    except (Exception, SystemExit) as error:
        raise InputError(
            f"The grader {path} does not load: {type(error).__name__}: {error}. Fix it."
        ) from None
    function = _checked_grader(getattr(module, "outcome", None), path)
    identity = OutcomeFunction(name=path.name, source="grader", sha256=sha256)
    return Scoring(identity, partial(_apply_grader, function))


def _checked_grader(function: Any, path: str | Path) -> Callable[[Response], Any]:
    """Return the function, or raise InputError if it plainly cannot grade a response."""
    usage = (
        "Define `def outcome(response):`, which can read response.content, .text, .tool_calls, "
        ".reasoning, .finish_reason and .prompt_id."
    )
    try:
        inspect.signature(function).bind(None)
    except (TypeError, ValueError):
        raise InputError(
            f"The grader {path} has no outcome function of one argument. {usage}"
        ) from None
    if inspect.iscoroutinefunction(function):
        raise InputError(f"The outcome function in {path} is async. {usage}")
    try:
        with contextlib.redirect_stdout(sys.stderr):
            function(Response(content="The answer is 1.", finish_reason="stop"))
    except (Exception, SystemExit) as error:
        # Failing on this made-up text is fine. Mistaking what a response is would fail on all.
        if isinstance(error, TypeError | AttributeError) and "Response" in str(error):
            raise InputError(f"The grader {path} fails on any response: {error}. {usage}") from None
    return function  # type: ignore[no-any-return]


def _apply_grader(function: Callable[[Response], Any], response: Response) -> Outcome:
    """Call a grader on a copy of the response. A failure becomes a `grader_error` outcome."""
    try:
        with contextlib.redirect_stdout(sys.stderr):
            value = function(response.model_copy(deep=True))
    except (Exception, SystemExit) as error:
        # The message can quote paths and secrets, and this is stored in a file to be shared.
        return "grader_error", type(error).__name__
    try:
        return ("no_answer", None) if value is None else ("answered", normal_form(value))
    except (TypeError, ValueError, RecursionError):
        return "grader_error", f"its {type(value).__name__} is not a JSON value"

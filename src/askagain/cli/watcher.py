"""What is shown on standard error while a run goes on: its plan, and its progress."""

from collections.abc import Sequence
from datetime import timedelta

from askagain.analysis.traffic import spent_in
from askagain.cli.output import tell
from askagain.cli.progress import ProgressDisplay, WholeRun
from askagain.diagnosis.verdict import title_of
from askagain.render.blocks import Block, Paragraph, Row
from askagain.render.summary import MINOR
from askagain.render.terminal import make_console, show
from askagain.runner.events import (
    Checked,
    Confirmed,
    Estimated,
    Event,
    Finished,
    Learned,
    Planned,
    ProgramFailed,
    Progress,
    Starting,
)
from askagain.runner.requests import dialect_of
from askagain.schema.checks import TITLES
from askagain.schema.formatting import roughly
from askagain.schema.run import Run
from askagain.wording import plan
from askagain.wording.checks import MARKS

_TITLES = {"diagnosis": "Diagnosing", "trace": "Running the program"}
# An audit with more than this time left, once this much of it is done, gets the hint below.
_LONG_SECONDS, _MIN_DONE_FOR_HINT = 600, 24
_ANSWERS_A_SLOT = 3
_SHORTER_RUN_HINT = (
    "For a quicker look, stop with Ctrl-C, which keeps what there is, and add --limit 20 --n 4"
    " --max-tokens 32."
)


def show_plan(
    planned: Planned, label: str, verbose: bool, shown: Sequence[Block] = ()
) -> list[Block]:
    """Print a run's plan and its likely cost, and return all their blocks.

    Blocks that were already `shown` for another server are not printed again.
    """
    blocks = in_full(planned, label) if verbose else list(plan.short_plan(planned.run, label))
    likely = likely_cost(planned)
    show([block for block in (*blocks, *likely) if block not in shown], make_console(stderr=True))
    return [*blocks, *likely]


def likely_cost(planned: Planned) -> list[Block]:
    """Return the blocks on how many requests, tokens and dollars the run is likely to take."""
    cost = planned.cost
    requests = cost.requests, cost.other_requests
    return [
        plan.short_cost(planned.run, *requests, cost.likely_tokens, cost.total_tokens, cost.limit),
        *plan.money(planned.run, cost.likely_dollars, cost.total_tokens),
    ]


def in_full(planned: Planned, label: str = "Plan") -> list[Block]:
    """Return the blocks of the detailed plan, with the run's maximum cost."""
    run, cost = planned.run, planned.cost
    bounds = cost.requests, cost.input_tokens, cost.output_tokens, cost.filler_tokens
    return [
        *plan.short_plan(run, label),
        *plan.plan_details(run, dialect_of(run).default_path),
        *([] if run.is_search else [plan.cost_block(run, *bounds)]),
    ]


class Watcher:
    """A listener that prints a run's events, and collects each `Finished` in `finished`."""

    def __init__(
        self,
        verbose: bool = False,
        *,
        resume: bool = False,
        sides: Sequence[str] = (),
        shows_plan: bool = True,
        shows_findings: bool = True,
        shows_spent: bool = True,
    ) -> None:
        """Choose what is shown. `sides` name the servers, where there are several."""
        self.finished: list[Finished] = []
        self._verbose, self._resume, self._shows_plan = verbose, resume, shows_plan
        self._shows_findings, self._shows_spent = shows_findings, shows_spent and shows_plan
        self._labels = (f"Plan for {side}" for side in sides)
        self._meter, self._title = ProgressDisplay(), ""
        self._whole: WholeRun | None = None
        self._is_audit = self._has_estimated = False
        self._done_for_an_estimate = 0
        self._plans: list[Block] = []
        self._shown_messages: set[str] = set()

    def on_event(self, event: Event) -> None:
        """Print an event, or update the progress display with it."""
        meter = self._meter
        match event:
            case Planned(run, _, ()):
                if self._resume and not run.breaks:
                    tell("There is nothing to resume at --out, so this starts a new run.", "Note")
                if self._shows_plan:
                    label = next(self._labels, "Plan")
                    self._plans += show_plan(event, label, self._verbose, self._plans)
                self._begin(run)
            case Planned(run, _, names):
                self._begin(run)
                if self._verbose:
                    added = plan.arms_table(run, list(map(run.arm, names)))
                    show([Paragraph("Adding, given what was seen:"), added], meter.console)
            case Progress() if event.waiting:
                message = f"Waiting {event.waiting:.3g} s, as the server asked, before resending."
                show([Paragraph(message, "Paused")], meter.console)
            case Checked(check) if self._shows_findings:
                show([Row(MARKS[check.status], TITLES[check.code], check.summary)], meter.console)
            case Confirmed(finding) if self._shows_findings:
                mark = "✗" if finding.kind in ("corruption", "leak") else MINOR
                show([Row(mark, title_of(finding.code), finding.summary)], meter.console)
            case Learned(title, text, is_a_bug) if self._shows_findings:
                show([Row("✗" if is_a_bug else MINOR, title, text)], meter.console)
            case Estimated(reach, requests, tokens, seconds, cost) if self._shows_plan:
                likely = Paragraph(plan.estimate_text(requests, tokens, seconds, cost), "Likely")
                show([Paragraph(reach, "Reach"), likely], meter.console)
            case ProgramFailed(number, words) if words not in self._shown_messages:
                self._shown_messages.add(words)
                show([Paragraph(words, f"Run {number} said")], meter.console)
            case Starting(number, max_starts, settings, None):
                meter.close()
                self._title = "Asking"
                show(
                    [Paragraph(settings, f"Start {number} of at most {max_starts}")], meter.console
                )
            case Starting(number, max_starts, _, seconds):
                meter.update(
                    "Loading", number - 1, max_starts, f" starts, {_clock(seconds or 0)} so far"
                )
            case Progress():
                self._progress(event)
            case Finished(run):
                meter.close()
                self.finished.append(event)
                if run.kind in ("audit", "diagnosis") and self._shows_spent:
                    tell(plan.spent_text(spent_in(run)), "Spent")

    def close(self) -> None:
        """Close the progress display."""
        self._meter.close()

    def _begin(self, run: Run) -> None:
        """Set the progress display's title, and its way of counting, for this run."""
        self._title = _TITLES.get(run.kind, "Asking")
        self._whole = None if run.is_in_batches or run.trace else WholeRun(run)
        self._is_audit, self._has_estimated = run.kind == "audit", False
        # Short answers end first, so each slot must have had a few.
        k = max(arm.k or 1 for arm in run.arms)
        self._done_for_an_estimate = max(_MIN_DONE_FOR_HINT, _ANSWERS_A_SLOT * k)

    def _progress(self, event: Progress) -> None:
        """Update the progress display, and suggest a shorter run once if an audit is long."""
        done, total, left = event.done, event.total, event.seconds_left
        facts = [event.activity]
        if self._whole:
            done, total, left = self._whole.given(event)
            facts = [f"{event.in_flight} in flight", f"{event.disagreeing} varied"]
        facts += [f"{event.unscorable} failed"] if event.unscorable else []
        if left is not None:
            facts.append(f"about {_clock(left)} left")
        shown = "".join(f", {fact}" for fact in facts if fact) if done < total else ""
        self._meter.update(self._title, done, total, shown, is_total_known=not event.activity)
        self._correct_the_estimate(event.tokens, done, total)
        is_long = (left or 0) > _LONG_SECONDS and done >= _MIN_DONE_FOR_HINT
        if is_long and self._is_audit and _SHORTER_RUN_HINT not in self._shown_messages:
            self._shown_messages.add(_SHORTER_RUN_HINT)
            show(
                [Paragraph(_SHORTER_RUN_HINT, f"About {_clock(left or 0)} left")],
                self._meter.console,
            )

    def _correct_the_estimate(self, tokens: int, done: int, total: int) -> None:
        """Say once what an audit is likely to cost, when its first answers have been counted."""
        is_due = self._is_audit and tokens and self._done_for_an_estimate <= done < total / 2
        if is_due and self._shows_plan and not self._has_estimated:
            self._has_estimated = True
            text = f"about {roughly(tokens * total / done)} tokens in all, by the answers so far."
            show([Paragraph(text, "Likely")], self._meter.console)


def _clock(seconds: float) -> str:
    """Format a duration as MM:SS, or as H:MM:SS from an hour on."""
    return str(timedelta(seconds=round(seconds))).removeprefix("0:")

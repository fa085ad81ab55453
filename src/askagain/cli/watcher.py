"""What is shown on standard error while a run goes on: its plan, and its progress."""

from collections.abc import Sequence
from dataclasses import astuple
from datetime import timedelta

from askagain.cli.output import tell
from askagain.cli.progress import Meter
from askagain.measuring.events import Confirmed, Event, Finished, Planned, Progress
from askagain.measuring.requests import dialect_of
from askagain.render import plan
from askagain.render.blocks import Paragraph
from askagain.render.screens.diagnosis import confirmed_row
from askagain.render.terminal import make_console, show


def show_plan(planned: Planned, label: str, verbose: bool) -> None:
    run = planned.run
    blocks = plan.plan_blocks(run, dialect_of(run).usual_path, label)
    show([*blocks, plan.cost_block(run, *astuple(planned.cost))], make_console(stderr=True))


class Watcher:
    def __init__(
        self,
        verbose: bool = False,
        *,
        resume: bool = False,
        sides: Sequence[str] = (),
        shows_plan: bool = True,
    ) -> None:
        """`sides` name the servers, where there are several."""
        self.finished: list[Finished] = []
        self._verbose, self._resume, self._shows_plan = verbose, resume, shows_plan
        self._labels = (f"Plan for {side}" for side in sides)
        self._meter, self._title = Meter(), ""

    def hear(self, event: Event) -> None:
        meter = self._meter
        match event:
            case Planned(run, _, ()):
                if self._resume and not run.breaks:
                    tell("There is nothing to resume at --out, so this starts a new run.", "Note")
                if self._shows_plan:
                    show_plan(event, next(self._labels, "Plan"), self._verbose)
                self._title = "Asking" if run.kind == "fingerprint" else ""
            case Planned(run, _, names):
                added = plan.arms_table(run, list(map(run.arm, names)))
                show([Paragraph("Adding arms, given what was seen:"), added], meter.console)
            case Progress() if event.waiting:
                said = f"Waiting {event.waiting:.3g} s, as the server asked, before resending."
                show([Paragraph(said, "Paused")], meter.console)
            case Confirmed(finding):
                show([confirmed_row(finding)], meter.console)
            case Progress() if event.activity:
                meter.update("Diagnosing", event.done, event.total, _outlook(event))
            case Progress() if self._title:
                meter.update(self._title, event.done, event.total)
            case Progress():
                meter.update(event.arm, event.done, event.total, _detail(event))
            case Finished():
                meter.close()
                self.finished.append(event)

    def close(self) -> None:
        self._meter.close()


def _detail(event: Progress) -> str:
    parts = [f"{event.disagreeing} disagreeing in text"]
    if event.unscorable:
        parts.append(f"{event.unscorable} unscorable")
    if event.done < event.total:
        left = (
            "?"
            if event.seconds_left is None
            else str(timedelta(seconds=round(event.seconds_left))).removeprefix("0:")
        )
        parts = [f"{event.in_flight} in flight", *parts, f"{left} left"]
    return "".join(f", {part}" for part in parts)


def _outlook(event: Progress) -> str:
    return f", {event.activity}" if event.done < event.total else ""

"""Printing: results go to standard output, and progress and errors go to standard error."""

from collections.abc import Iterable

from askagain.render.blocks import BLANK, Block, Paragraph
from askagain.render.document import in_full
from askagain.render.screen import screen
from askagain.render.summary import Summary
from askagain.render.terminal import make_console, show
from askagain.secrecy.scrubber import Scrubber


def say(blocks: Iterable[Block]) -> None:
    """Print blocks on standard output."""
    show(blocks, make_console())


def say_summary(summary: Summary, verbose: bool = False) -> None:
    """Print a summary's one-screen form, after its full form if `verbose`.

    The short form comes last, where it stays in view.
    """
    if verbose:
        say([*in_full(summary), BLANK])
    say(screen(summary))


def tell(text: str, label: str = "") -> None:
    """Print a message on standard error."""
    show([Paragraph(text, label)], make_console(stderr=True))


def print_error(text: str, label: str = "Error") -> None:
    """Print an error on standard error, without secrets, since it may quote a file or argument."""
    text = Scrubber.of_environment().text(text)
    show([Paragraph(text, label, "warning")], make_console(stderr=True))

"""Naming a file in output that will be shared, without revealing the user's folders."""

from pathlib import Path


def shareable(path: str | Path) -> str:
    """Return a path relative to the working folder or else to ~, so that it hides the user's name.

    A path outside both is returned as it was given.
    """
    absolute = Path(path).absolute()
    if absolute.is_relative_to(Path.cwd()):
        return str(absolute.relative_to(Path.cwd()))
    if absolute.is_relative_to(Path.home()):
        return str(Path("~", absolute.relative_to(Path.home())))
    return str(path)


def name_to_share(path: str | Path) -> str:
    """Return a path as it was typed, or only the file's name if it may leave the working folder."""
    path = Path(path)
    is_outside = path.is_absolute() or not {"..", "~"}.isdisjoint(path.parts)
    return path.name if is_outside else str(path)

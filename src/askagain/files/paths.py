"""Naming a file in something that will be shared."""

from pathlib import Path


def shareable(path: str | Path) -> str:
    """Relative to the working folder or else to ~, so that it gives away no user's name."""
    whole = Path(path).absolute()
    if whole.is_relative_to(Path.cwd()):
        return str(whole.relative_to(Path.cwd()))
    if whole.is_relative_to(Path.home()):
        return str(Path("~", whole.relative_to(Path.home())))
    return str(path)


def name_to_share(path: str | Path) -> str:
    """As it was typed, unless that leaves the working folder. Then only the file's own name."""
    path = Path(path)
    is_outside = path.is_absolute() or not {"..", "~"}.isdisjoint(path.parts)
    return path.name if is_outside else str(path)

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

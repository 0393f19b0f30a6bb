"""Formats counts, lists and durations for messages."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import polars as pl


def pluralise(number: int, noun: str) -> str:
    """Return a count with its noun, such as '1 photo', '12,630 photos', '2 classes' or '3 copies'."""
    if number == 1:
        return f"1 {noun}"
    if noun.endswith("y"):
        return f"{number:,} {noun[:-1]}ies"
    return f"{number:,} {noun}{'es' if noun.endswith(('s', 'x')) else 's'}"


def abbreviate_list(names: "list[str] | pl.Series", limit: int = 8) -> str:
    """Join the first `limit` names with commas, and say how many more there are."""
    rest = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest


def format_duration(seconds: float) -> str:
    """Return a duration in the unit that suits it, such as '45 s', '12 min' or '2.5 h'."""
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def first_line(error: BaseException) -> str:
    """Return the first line of an error's message without its full stop, or the error's type if it has none."""
    return (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")

"""Formatting numbers, lists and durations for messages."""


def pluralise(number: int, noun: str) -> str:
    """'1 photo', '12,630 photos', '2 classes', '3 copies'."""
    if number == 1:
        return f"1 {noun}"
    plural = noun[:-1] + "ies" if noun.endswith("y") else noun + ("es" if noun.endswith(("s", "x")) else "s")
    return f"{number:,} {plural}"


def abbreviate_list(names: list[str], limit: int = 8) -> str:
    """A list short enough for a message."""
    rest = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest


def format_duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"

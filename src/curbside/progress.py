"""How long jobs tell their caller what is going on, since library code prints nothing."""


class Progress:
    """Ignores everything. Subclass it, or use `curbside.ConsoleProgress`, to follow a job."""

    def note(self, text: str) -> None:
        """A choice that was made, or a finished epoch: worth a line that stays."""

    def advance(self, stage: str, done: int, total: int) -> None:
        """`done` of a stage's `total` items are finished."""


SILENT = Progress()


def count(number: int, noun: str) -> str:
    """'1 photo', '12,630 photos', '2 classes', '3 copies'."""
    if number == 1:
        return f"1 {noun}"
    plural = noun[:-1] + "ies" if noun.endswith("y") else noun + ("es" if noun.endswith(("s", "x")) else "s")
    return f"{number:,} {plural}"


def some(names: list[str], limit: int = 8) -> str:
    """A list short enough for a message."""
    rest = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"

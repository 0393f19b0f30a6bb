"""How long jobs tell their caller what is going on, since library code prints nothing."""


class Progress:
    """Ignores everything. Subclass it, or use `curbside.ConsoleProgress`, to follow a job."""

    def note(self, text: str) -> None:
        """A choice that was made, or a finished epoch: worth a line that stays."""

    def advance(self, stage: str, done: int, total: int) -> None:
        """`done` of a stage's `total` items are finished."""


SILENT = Progress()

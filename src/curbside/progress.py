"""The interface through which long jobs report to their caller, since library code prints nothing."""


class Progress:
    """Receives a job's notes and progress, and ignores them. Subclass it, or use `curbside.ConsoleProgress`."""

    def note(self, text: str) -> None:
        """Receive a line that is worth keeping, such as a choice that was made or an epoch's result."""

    def advance(self, stage: str, done: int, total: int) -> None:
        """Receive word that `done` of a stage's `total` items are finished."""

    def count(self, stage: str, done: int) -> None:
        """Receive word that `done` items are finished in a stage whose total isn't known, such as listing files."""


SILENT = Progress()

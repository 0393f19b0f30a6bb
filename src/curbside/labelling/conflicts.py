"""Refusals of a change that would overwrite something that its author has not seen."""

from collections.abc import Sequence

from curbside.errors import TaskError


class ConflictError(TaskError):
    """Something has changed since the page showed it. `contents` are the photos concerned, where they are known."""

    def __init__(self, message: str, contents: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.contents = list(contents)

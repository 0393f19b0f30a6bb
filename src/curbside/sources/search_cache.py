"""Keeps the results of the searches for copies in the workspace's cache, so that unchanged photos are searched once."""

import os
from contextlib import suppress
from pathlib import Path

import numpy as np

from curbside.storage import atomic_write, cache_key

_MAX_ENTRIES = 30


class SearchCache:
    """The entry for one search. Its key covers the search's name and its `inputs`. With no `cache`, nothing is kept."""

    def __init__(self, cache: Path | None, search: str, *inputs: np.ndarray) -> None:
        parts = (array.tobytes() for array in inputs)
        self._file = cache / "copies" / f"{search}-{cache_key(*parts)}.npy" if cache else None

    def load(self) -> np.ndarray | None:
        """Return the stored result, or None if there is none or its file was cut short, as by a power failure."""
        if self._file:
            with suppress(FileNotFoundError, EOFError, ValueError):
                return np.asarray(np.load(self._file))
        return None

    def store(self, result: np.ndarray) -> None:
        """Store the result, and delete the oldest ones, since every change to a collection makes a new entry."""
        if not self._file:
            return
        with atomic_write(self._file) as draft, draft.open("wb") as stream:
            np.save(stream, result)
        with suppress(OSError):  # Another command may be deleting or reading them.
            for file in sorted(self._file.parent.glob("*.npy"), key=os.path.getmtime)[:-_MAX_ENTRIES]:
                file.unlink()

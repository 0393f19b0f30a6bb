"""Arrays that are kept in files, and read a few rows at a time."""

import threading
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import IO, Protocol

import numpy as np

from curbside.out_of_core.batches import temporary_file


class Rows(Protocol):
    """An array that is read a few rows at a time, such as a NumPy array or `DiskRows`."""

    def __len__(self) -> int: ...

    def __getitem__(self, selection: np.ndarray | slice, /) -> np.ndarray: ...


class DiskRows:
    """An array in a temporary file, whose rows are selected by a slice or by an array of indices."""

    def __init__(self, batches: Iterable[np.ndarray], scratch: Path | None) -> None:
        self._file = temporary_file(scratch)
        self._lock, self._length = threading.Lock(), 0
        for batch in batches:
            batch.tofile(self._file)
            self._row_type = np.dtype((batch.dtype, batch.shape[1:]))
            self._length += len(batch)

    def __del__(self) -> None:
        self._file.close()

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, selection: np.ndarray | slice) -> np.ndarray:
        indices = np.arange(*selection.indices(len(self))) if isinstance(selection, slice) else selection
        with self._lock:
            return read_rows(self._file, self._row_type, indices)


@dataclass(frozen=True)
class RowSubset:
    """Some of the rows of an array, which aren't read until they are selected."""

    rows: Rows
    indices: np.ndarray

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, selection: np.ndarray | slice) -> np.ndarray:
        return self.rows[self.indices[selection]]


def spill_rows(batches: Iterable[np.ndarray], scratch: Path | None) -> Rows:
    """Stack one or more arrays that have the same type of row, in a temporary file if there are several."""
    batches = iter(batches)
    first, second = next(batches), next(batches, None)
    return first if second is None else DiskRows(chain([first, second], batches), scratch)


def read_rows(file: IO[bytes], row_type: np.dtype, indices: np.ndarray, start: int = 0) -> np.ndarray:
    """Read the rows at `indices` from a file whose first row is at the byte `start`.

    Neighbouring rows are read together. The file isn't mapped, because every page that a mapping touches would count
    towards the process's memory.
    """
    distinct, positions = np.unique(indices, return_inverse=True)
    rows, size = np.empty(len(distinct), row_type), row_type.itemsize
    buffer = rows.reshape(-1).view(np.uint8).data
    run_starts = np.flatnonzero(np.diff(distinct.astype(np.int64), prepend=-2) != 1)
    run_ends = np.append(run_starts, len(distinct))[1:]
    for index, first, end in zip(distinct[run_starts].tolist(), run_starts.tolist(), run_ends.tolist(), strict=True):
        file.seek(start + index * size)
        if file.readinto(buffer[first * size : end * size]) != (end - first) * size:  # type: ignore[attr-defined]
            raise EOFError(f"Row {index + end - first - 1} is past the end of the file.")
    return rows if np.array_equal(distinct, indices) else rows[positions]

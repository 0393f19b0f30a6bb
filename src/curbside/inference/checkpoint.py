"""Saves the answers of a long `predict` as it goes, so that an interrupted run can be resumed."""

import hashlib
import os
import shutil
import sys
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import numpy as np
import polars as pl

from curbside.formatting import pluralise
from curbside.out_of_core.sorted_search import find_in_sorted
from curbside.progress import Progress
from curbside.sources.photo_table import BOX_COLUMNS
from curbside.storage import atomic_write, fingerprint

MIN_SECONDS_BETWEEN_SAVES = 5.0
_MAX_SECONDS_BETWEEN_SAVES = 60
_SHARE_OF_RUN_BETWEEN_SAVES = 0.05  # A long run saves less often, so that it doesn't make very many files.
_MAX_UNSAVED_BYTES = 2**25
_SAMPLE_COLUMNS = ["unit", "path", "error", "cropped", *BOX_COLUMNS]
_MADE_WORKSPACE = "made-workspace"  # This file says that the workspace was created only to hold the checkpoint.


class PredictionCheckpoint:
    """The saved answers of one command. Leaving the context deletes them, or after an exception saves the latest.

    An answer belongs to a unit, which is a run of samples that have the same number in the column `unit`: one photo or
    box, or those of a group. It is saved under a hash of the samples and of their files' sizes and times, so a photo
    that is changed, added or removed affects only its own unit. A run that ends within a few seconds saves nothing.

    `command` names the folder. `describe_job` returns everything else that an answer depends on, and is called only
    if there is something to save or to resume.
    """

    def __init__(
        self, workspace: Path, command: object, describe_job: Callable[[], object], progress: Progress
    ) -> None:
        self._workspace, self._folder = workspace, workspace / "resume" / fingerprint(command)
        self._describe_job, self._progress = describe_job, progress
        self._started_ns = time.time_ns()
        self._started = self._last_saved = time.monotonic()
        self._unsaved: list[tuple[pl.DataFrame, pl.DataFrame]] = []
        self._unsaved_bytes = 0.0
        self._has_resumed, self._can_save = False, True

    def __enter__(self) -> "PredictionCheckpoint":
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is None:
            self._delete()
        elif time.monotonic() - self._started >= MIN_SECONDS_BETWEEN_SAVES:
            self._save()

    def find(self, samples: pl.DataFrame) -> pl.DataFrame | None:
        """Return the answers that an earlier run saved for these samples, in order of their `unit`, or else None."""
        files, saved_keys, file_numbers = self._index
        if not len(saved_keys):
            return None
        wanted = pl.DataFrame({"unit": samples["unit"].unique(maintain_order=True), "key": _unit_keys(samples)})
        positions, is_found = find_in_sorted(saved_keys, wanted["key"].drop_nulls().to_numpy())
        parts = (_read(files[number]) for number in np.unique(file_numbers[positions[is_found]]))
        if not (found := [wanted.join(part, on="key") for part in parts if part is not None]):
            return None
        if not self._has_resumed:
            self._has_resumed = True
            self._progress.note(f"Resuming an interrupted run, which saved {pluralise(len(saved_keys), 'answer')}.")
        return pl.concat(found).unique("unit").sort("unit").drop("key")

    def add(self, samples: pl.DataFrame, answers: pl.DataFrame) -> None:
        """Keep the answer for each unit of these samples, whose `error` includes any from reading them."""
        if not self._can_save:
            return
        self._unsaved.append((samples, answers))
        self._unsaved_bytes += answers.estimated_size()
        now = time.monotonic()
        interval = min((now - self._started) * _SHARE_OF_RUN_BETWEEN_SAVES, _MAX_SECONDS_BETWEEN_SAVES)
        is_due = now - self._last_saved >= max(interval, MIN_SECONDS_BETWEEN_SAVES)
        if is_due or self._unsaved_bytes > _MAX_UNSAVED_BYTES:
            self._save()

    @cached_property
    def _job(self) -> str:
        return fingerprint(self._describe_job())

    @cached_property
    def _index(self) -> tuple[Sequence[Path], np.ndarray, np.ndarray]:
        """The files that earlier runs of this job saved, all their keys in sorted order, and each key's file."""
        files = sorted(self._folder.glob(f"{self._job}-*")) if os.path.isdir(self._folder) else []
        parts = (_read(file, ["key"]) for file in files)
        by_file = [np.empty(0, np.int64) if part is None else part["key"].to_numpy() for part in parts]
        keys = np.concatenate([np.empty(0, np.int64), *by_file])
        order = np.argsort(keys)
        return files, keys[order], np.repeat(np.arange(len(files), dtype=np.int32), list(map(len, by_file)))[order]

    def _save(self) -> None:
        unsaved, self._unsaved, self._unsaved_bytes = self._unsaved, [], 0
        if not unsaved:
            return
        # The files are examined now, and not before they are read, so that a short run never examines them.
        keys = pl.concat(_unit_keys(samples, changed_before_ns=self._started_ns) for samples, _ in unsaved)
        answers = pl.concat(answers for _, answers in unsaved).with_columns(key=keys).drop_nulls("key")
        try:
            if not self._workspace.exists():
                self._folder.mkdir(parents=True, exist_ok=True)
                (self._folder / _MADE_WORKSPACE).touch()
            with atomic_write(self._folder / f"{self._job}-{uuid.uuid4().hex}") as draft, draft.open("wb") as stream:
                answers.write_ipc(stream, compression="lz4")
        except OSError as error:  # Prediction needs no workspace that can be written to.
            self._can_save = False
            self._progress.note(
                f"Progress can't be saved in {self._workspace} ({error.strerror}), but the run goes on."
            )
        self._last_saved = time.monotonic()

    def _delete(self) -> None:
        if not os.path.isdir(self._folder):
            return
        made_workspace = (self._folder / _MADE_WORKSPACE).exists()
        shutil.rmtree(self._folder, ignore_errors=True)
        with suppress(OSError):  # A folder that holds anything else stays.
            self._folder.parent.rmdir()
            if made_workspace:
                self._workspace.rmdir()


def _read(file: Path, columns: list[str] | None = None) -> pl.DataFrame | None:
    """Return a saved file's rows, or None if a power cut damaged it or another run has finished and deleted it."""
    try:
        with file.open("rb") as stream:
            return pl.read_ipc(stream, columns=columns)
    except (OSError, pl.exceptions.PolarsError):
        return None


def _unit_keys(samples: pl.DataFrame, changed_before_ns: float = float("inf")) -> pl.Series:
    """Return each unit's hash, or null if one of its files has gone or changed since it may have been read.

    The hash covers the errors, so an answer that lacks an unreadable photo is never found, and the photo is retried.
    """
    rows = zip(*(samples[name].to_list() for name in _SAMPLE_COLUMNS if name in samples.columns), strict=True)
    keys = []
    for _, unit in groupby(rows, itemgetter(0)):
        digest, is_certain = hashlib.blake2b(digest_size=8), True
        for _, path, error, *region in unit:
            try:
                status = os.stat(path)
            except (OSError, ValueError):
                version, is_certain = None, is_certain and error is not None
            else:
                # Copying tools can preserve the modification time, but not the inode's change time.
                version = (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
                # On Windows, `st_ctime` is the time of creation, which rewriting a file doesn't change.
                changed_ns = status.st_mtime_ns if sys.platform == "win32" else status.st_ctime_ns
                is_certain = is_certain and changed_ns < changed_before_ns
            digest.update(repr((path, error, region, version)).encode())
        keys.append(int.from_bytes(digest.digest(), signed=True) if is_certain else None)
    return pl.Series(keys, dtype=pl.Int64)

"""Handing out photos to the browsers at work on one task, so that no two are asked the same."""

import threading
import time
from itertools import chain

import numpy as np
import polars as pl

from curbside.labelling.bench import Bench
from curbside.labelling.pool import KEPT_APART
from curbside.labelling.tasks import Task

_LEASE_SECONDS = 120
GRID_SIZE = 24


class Dealer:
    """Photos are remembered by content, which outlives a change of pool."""

    def __init__(self) -> None:
        self.skipped: set[str] = set()
        self._unpicked: dict[str, None] = {}
        self._leases: dict[str, tuple[str, float]] = {}
        self._dealt = 0
        self._lock = threading.Lock()

    def unpick(self, contents: list[str]) -> None:
        """Where a grid's suggestion was wrong there is most to learn, so these are asked next."""
        self._unpicked |= dict.fromkeys(contents)

    def singles(self, bench: Bench, task: Task, browser: str, held: list[str], number: int) -> list[int]:
        """The next rows to ask one by one, apart from those that the browser holds already."""
        with self._lock:
            pool, lesson = bench.pool, bench.lesson(task)
            free = self._free(bench, task, browser, held)
            drawn, ordinary = (np.flatnonzero(free & side)[:1000] for side in (pool.kept_apart, ~pool.kept_apart))
            unpicked = _rows(bench, list(self._unpicked))
            telling = iter(chain(unpicked, lesson.questions if lesson else [], ordinary, drawn))
            random, rows = iter(chain(drawn, ordinary)), list[int]()
            while len(rows) < number:
                order = random if (self._dealt + 1) % KEPT_APART == 0 else telling
                fresh = (row for row in order if free[row] and pool.pictures[row] not in pool.pictures[rows])
                if (row := next(fresh, None)) is None:
                    break
                rows.append(int(row))
                self._dealt += 1
            self._lease(bench, browser, held, rows)
            return rows

    def grid(self, bench: Bench, task: Task, browser: str, label: str | None) -> tuple[str | None, list[int]]:
        """Photos that look alike and share a guess: of `label`, or else of the class that has the fewest labels."""
        with self._lock:
            pool, lesson = bench.pool, bench.lesson(task)
            free = self._free(bench, task, browser, list(self._unpicked)) & ~pool.kept_apart
            sureness = np.zeros(len(pool), np.float32)
            if lesson and (guessed := free & (lesson.guesses[:, 0] >= 0)).any():
                labels, guesses, sureness = bench.ledger.labels(task), lesson.guesses[:, 0], lesson.confidences[:, 0]
                have, left = (
                    np.bincount(values, minlength=len(lesson.classes))
                    for values in (labels.targets[labels.trusted], guesses[guessed])
                )
                neediest = int(np.lexsort((have, left < 4, left == 0))[0])
                at = lesson.classes.index(label) if label in lesson.classes else neediest
                label, free = lesson.classes[at], free & (guesses == at)
            rows = np.flatnonzero(free)
            if len(seen := np.flatnonzero(free & bench.seen)):
                looks = bench.telling_looks(task)
                seed = seen[[sureness[seen].argmax()]]
                rows = looks.nearest(looks[seed][0], free, 4 * GRID_SIZE)
            else:
                rows = rows[np.argsort(-sureness[rows], kind="stable")[: 4 * GRID_SIZE]]
            shown = rows[np.sort(np.unique(pool.pictures[rows], return_index=True)[1])][:GRID_SIZE].tolist()
            self._lease(bench, browser, [], shown)
            return label, shown

    def _free(self, bench: Bench, task: Task, browser: str, held: list[str]) -> np.ndarray:
        now = time.monotonic()
        self._leases = {
            content: lease for content, lease in self._leases.items() if lease[0] != browser and lease[1] > now
        }
        taken = bench.ledger.labels(task).trusted
        taken[_rows(bench, [*self._leases, *self.skipped, *held])] = True
        return np.asarray(bench.wanted(task) & ~bench.pool.with_copies_of(taken))

    def _lease(self, bench: Bench, browser: str, held: list[str], rows: list[int]) -> None:
        contents = [*held, *bench.pool.photos["content"].gather(rows)]
        self._leases |= dict.fromkeys(contents, (browser, time.monotonic() + _LEASE_SECONDS))


def _rows(bench: Bench, contents: list[str]) -> np.ndarray:
    rows = bench.pool.rows_of(pl.Series(contents, dtype=pl.String))
    return np.asarray(rows[rows >= 0])

"""Handing out photos to the browsers at work on one task, so that no two are asked the same."""

import threading
import time
from itertools import chain

import numpy as np
import polars as pl

from curbside.labelling.corpus import Corpus
from curbside.labelling.pool import KEPT_APART
from curbside.labelling.tasks import Task

_LEASE_SECONDS = 120
GRID_SIZE = 24


class WorkQueue:
    """Photos are remembered by content, which outlives a change of pool."""

    def __init__(self) -> None:
        self.skipped: set[str] = set()
        self._unpicked: dict[str, None] = {}
        self._leases: dict[str, tuple[str, float]] = {}
        self._asked_count = 0
        self._lock = threading.Lock()

    def unpick(self, contents: list[str]) -> None:
        """Where a grid's suggestion was wrong there is most to learn, so these are asked next."""
        self._unpicked |= dict.fromkeys(contents)

    def next_photos(self, corpus: Corpus, task: Task, browser: str, held: list[str], number: int) -> list[int]:
        """The next rows to ask one by one, apart from those that the browser holds already."""
        with self._lock:
            pool, learner = corpus.pool, corpus.learner(task)
            free = self._free(corpus, task, browser, held)
            drawn, ordinary = (np.flatnonzero(free & side)[:1000] for side in (pool.kept_apart, ~pool.kept_apart))
            unpicked = _rows(corpus, list(self._unpicked))
            informative = iter(chain(unpicked, learner.questions if learner else [], ordinary, drawn))
            random, rows = iter(chain(drawn, ordinary)), list[int]()
            while len(rows) < number:
                order = random if (self._asked_count + 1) % KEPT_APART == 0 else informative
                fresh = (row for row in order if free[row] and pool.pictures[row] not in pool.pictures[rows])
                if (row := next(fresh, None)) is None:
                    break
                rows.append(int(row))
                self._asked_count += 1
            self._lease(corpus, browser, held, rows)
            return rows

    def grid(self, corpus: Corpus, task: Task, browser: str, label: str | None) -> tuple[str | None, list[int]]:
        """Photos that look alike and share a guess: of `label`, or else of the class that has the fewest labels."""
        with self._lock:
            pool, learner = corpus.pool, corpus.learner(task)
            free = self._free(corpus, task, browser, list(self._unpicked)) & ~pool.kept_apart
            confidence = np.zeros(len(pool), np.float32)
            if learner and (guessed := free & (learner.guesses[:, 0] >= 0)).any():
                labels, guesses, confidence = (
                    corpus.label_store.labels(task),
                    learner.guesses[:, 0],
                    learner.confidences[:, 0],
                )
                have, left = (
                    np.bincount(values, minlength=len(learner.classes))
                    for values in (labels.targets[labels.trusted], guesses[guessed])
                )
                neediest = int(np.lexsort((have, left < 4, left == 0))[0])
                class_index = learner.classes.index(label) if label in learner.classes else neediest
                label, free = learner.classes[class_index], free & (guesses == class_index)
            rows = np.flatnonzero(free)
            if len(seen := np.flatnonzero(free & corpus.seen)):
                index = corpus.similarity_index(task)
                seed = seen[[confidence[seen].argmax()]]
                rows = index.nearest(index[seed][0], free, 4 * GRID_SIZE)
            else:
                rows = rows[np.argsort(-confidence[rows], kind="stable")[: 4 * GRID_SIZE]]
            shown = rows[np.sort(np.unique(pool.pictures[rows], return_index=True)[1])][:GRID_SIZE].tolist()
            self._lease(corpus, browser, [], shown)
            return label, shown

    def _free(self, corpus: Corpus, task: Task, browser: str, held: list[str]) -> np.ndarray:
        now = time.monotonic()
        self._leases = {
            content: lease for content, lease in self._leases.items() if lease[0] != browser and lease[1] > now
        }
        taken = corpus.label_store.labels(task).trusted
        taken[_rows(corpus, [*self._leases, *self.skipped, *held])] = True
        return np.asarray(corpus.wanted(task) & ~corpus.pool.with_copies_of(taken))

    def _lease(self, corpus: Corpus, browser: str, held: list[str], rows: list[int]) -> None:
        contents = [*held, *corpus.pool.photos["content"].gather(rows)]
        self._leases |= dict.fromkeys(contents, (browser, time.monotonic() + _LEASE_SECONDS))


def _rows(corpus: Corpus, contents: list[str]) -> np.ndarray:
    rows = corpus.pool.rows_of(pl.Series(contents, dtype=pl.String))
    return np.asarray(rows[rows >= 0])

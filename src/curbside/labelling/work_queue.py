"""Handing out photos to the tabs at work on one task, so that no two are asked the same."""

import threading
import time
from collections.abc import Sequence
from itertools import chain, compress

import numpy as np
import polars as pl

from curbside.labelling.corpus import Corpus
from curbside.labelling.pool import KEPT_APART
from curbside.labelling.tasks import Task

_LEASE_SECONDS = 150  # An open page renews its leases every second, and a hidden one every minute.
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
        with self._lock:
            self._unpicked |= dict.fromkeys(contents)

    def forget_unpicked(self, contents: list[str]) -> None:
        with self._lock:
            for content in contents:
                self._unpicked.pop(content, None)

    def renew(self, corpus: Corpus, task: Task, tab: str, held: list[str]) -> list[str]:
        """Extend a tab's leases. Returns the photos that it has lost, to another tab or to a label."""
        with self._lock:
            rows, others = corpus.pool.rows_of(pl.Series(held, dtype=pl.String)), self._leases_of_others(tab)
            lost = rows < 0
            lost[~lost] = corpus.label_store.labels(task, rows[~lost]).trusted
            lost |= np.array([content in others for content in held], bool)
            self._lease(corpus, tab, list(compress(held, ~lost)), [])
            return list(compress(held, lost))

    def next_photos(
        self, corpus: Corpus, task: Task, tab: str, held: list[str], number: int, resumed: Sequence[str] = ()
    ) -> list[int]:
        """The next rows to ask one by one, apart from those that the tab holds already.

        Those of `resumed` that are still free come first: the tab held them before its page was reloaded.
        """
        with self._lock:
            pool, learner = corpus.pool, corpus.learner(task)
            free = self._free(corpus, task, tab, held)
            drawn, ordinary = (np.flatnonzero(free & side)[:1000] for side in (pool.kept_apart, ~pool.kept_apart))
            unpicked = corpus.pool.known_rows(list(self._unpicked))
            informative = iter(chain(unpicked, learner.questions if learner else [], ordinary, drawn))
            random = iter(chain(drawn, ordinary))
            rows = [int(row) for row in corpus.pool.known_rows(resumed) if free[row]][:number]
            while len(rows) < number:
                order = random if (self._asked_count + 1) % KEPT_APART == 0 else informative
                fresh = (row for row in order if free[row] and pool.pictures[row] not in pool.pictures[rows])
                if (row := next(fresh, None)) is None:
                    break
                rows.append(int(row))
                self._asked_count += 1
            self._lease(corpus, tab, held, rows)
            return rows

    def grid(self, corpus: Corpus, task: Task, tab: str, label: str | None) -> tuple[str | None, list[int]]:
        """Photos that look alike and share a guess: of `label`, or else of the class that has the fewest labels."""
        with self._lock:
            pool, learner = corpus.pool, corpus.learner(task)
            free = self._free(corpus, task, tab, list(self._unpicked)) & ~pool.kept_apart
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
            self._lease(corpus, tab, [], shown)
            return label, shown

    def _free(self, corpus: Corpus, task: Task, tab: str, held: list[str]) -> np.ndarray:
        self._leases = self._leases_of_others(tab)
        taken = corpus.label_store.labels(task).trusted
        taken[corpus.pool.known_rows([*self._leases, *self.skipped, *held])] = True
        return np.asarray(corpus.wanted(task) & ~corpus.pool.with_copies_of(taken))

    def _leases_of_others(self, tab: str) -> dict[str, tuple[str, float]]:
        now = time.monotonic()
        return {content: lease for content, lease in self._leases.items() if lease[0] != tab and lease[1] > now}

    def _lease(self, corpus: Corpus, tab: str, held: list[str], rows: list[int]) -> None:
        contents = [*held, *corpus.pool.photos["content"].gather(rows)]
        self._leases |= dict.fromkeys(contents, (tab, time.monotonic() + _LEASE_SECONDS))


class WorkQueues:
    """A queue for each task. Triage's two tasks share their labels, so they share a queue too."""

    def __init__(self) -> None:
        self._queues: dict[str, WorkQueue] = {}

    def __getitem__(self, task: Task) -> WorkQueue:
        return self._queues.setdefault(task.label_tasks[0], WorkQueue())

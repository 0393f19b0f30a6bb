"""Handing out photos to the browser tabs that work on one task, so that no two tabs are asked about the same photo."""

import threading
import time
from collections.abc import Sequence
from itertools import chain, compress
from typing import NamedTuple

import numpy as np
import polars as pl

from curbside.labelling.corpus import Corpus
from curbside.labelling.pool import HOLD_OUT_EVERY
from curbside.labelling.tasks import Task

_LEASE_SECONDS = 150  # A visible page renews its leases every second, and a hidden one every minute.
_GRID_SIZE = 24
_GRID_CANDIDATES = 4 * _GRID_SIZE  # Extra photos are ranked, since duplicates are removed afterwards.


class _Lease(NamedTuple):
    tab: str
    expiry_time: float


class WorkQueue:
    """Chooses the photos that each tab is asked about, and leases them to it for as long as it stays open.

    Photos are remembered by content hash, since rows change when the pool is reloaded. `skipped` ones are not offered.
    """

    def __init__(self) -> None:
        self.skipped: set[str] = set()
        self._prioritised: dict[str, None] = {}  # The keys are an ordered set.
        self._leases: dict[str, _Lease] = {}
        self._question_count = 0
        self._lock = threading.Lock()

    def prioritise(self, contents: list[str]) -> None:
        """Ask about these photos next, one at a time. Those that a grid got wrong are the most informative."""
        with self._lock:
            self._prioritised |= dict.fromkeys(contents)

    def deprioritise(self, contents: list[str]) -> None:
        """Reverse `prioritise` for these photos."""
        with self._lock:
            for content in contents:
                self._prioritised.pop(content, None)

    def renew_leases(self, corpus: Corpus, task: Task, tab: str, leased: list[str]) -> list[str]:
        """Extend a tab's leases, and return the photos that it has lost to another tab, to a label or to removal."""
        with self._lock:
            rows, other_leases = corpus.pool.find_rows(pl.Series(leased, dtype=pl.String)), self._other_leases(tab)
            lost = rows < 0
            lost[~lost] = corpus.label_store.labels(task, rows[~lost]).trusted
            lost |= np.array([content in other_leases for content in leased], bool)
            self._lease(tab, list(compress(leased, ~lost)))
            return list(compress(leased, lost))

    def next_photos(
        self, corpus: Corpus, task: Task, tab: str, leased: list[str], count: int, resumed: Sequence[str] = ()
    ) -> list[int]:
        """Lease up to `count` more rows to a tab for the Label screen, besides the photos that it has `leased` already.

        The photos in `resumed`, which the tab had before its page was reloaded, come first if they are still free.
        After those, every sixth question is a random held-out photo, and the rest are the most informative ones.
        """
        with self._lock:
            pool, learner = corpus.pool, corpus.learner(task)
            available = self._available(corpus, task, tab, leased)
            held_out = np.flatnonzero(available & pool.held_out)[:1000]
            others = np.flatnonzero(available & ~pool.held_out)[:1000]
            prioritised = pool.existing_rows(list(self._prioritised))
            informative_order = chain(prioritised, learner.question_rows if learner else [], others, held_out)
            random_order = chain(held_out, others)
            rows = [int(row) for row in pool.existing_rows(resumed) if available[row]][:count]
            while len(rows) < count:
                order = random_order if (self._question_count + 1) % HOLD_OUT_EVERY == 0 else informative_order
                taken_ids = pool.duplicate_ids[rows]
                row = next((row for row in order if available[row] and pool.duplicate_ids[row] not in taken_ids), None)
                if row is None:
                    break
                rows.append(int(row))
                self._question_count += 1
            self._lease(tab, [*leased, *pool.photos["content"].gather(rows)])
            return rows

    def next_grid(self, corpus: Corpus, task: Task, tab: str, label: str | None) -> tuple[str | None, list[int]]:
        """Lease a grid of similar photos that share a suggestion to a tab, and return that class and the rows.

        The class is `label` if that is given, and otherwise the one that has the fewest labels.
        """
        with self._lock:
            pool, learner = corpus.pool, corpus.learner(task)
            available = self._available(corpus, task, tab, list(self._prioritised)) & ~pool.held_out
            confidences = np.zeros(len(pool), np.float32)
            if learner and (suggested := available & learner.suggestions.available).any():
                labels, top_classes = corpus.label_store.labels(task), learner.suggestions.classes[:, 0]
                confidences = learner.suggestions.confidences[:, 0]
                if label not in labels.classes:
                    # A class that could fill only a tiny grid, or none, comes after all of the others.
                    supply = np.bincount(top_classes[suggested], minlength=len(labels.classes))
                    label = labels.classes[
                        np.lexsort((labels.class_counts(labels.trusted), supply < 4, supply == 0))[0]
                    ]
                available &= top_classes == labels.classes.index(label)
            if len(rows := np.flatnonzero(available & corpus.embedded)):
                _, index = corpus.embeddings[corpus.similarity_block(task)]
                most_confident = rows[[confidences[rows].argmax()]]
                rows = index.nearest(index[most_confident][0], available, _GRID_CANDIDATES)
            else:
                rows = np.flatnonzero(available)
                rows = rows[np.argsort(-confidences[rows], kind="stable")[:_GRID_CANDIDATES]]
            _, first_of_each_duplicate = np.unique(pool.duplicate_ids[rows], return_index=True)
            grid_rows = rows[np.sort(first_of_each_duplicate)][:_GRID_SIZE].tolist()
            self._lease(tab, pool.photos["content"].gather(grid_rows).to_list())
            return label, grid_rows

    def _available(self, corpus: Corpus, task: Task, tab: str, excluded: list[str]) -> np.ndarray:
        """Release the tab's leases, and return the mask of the photos that it may be offered.

        Photos that are labelled, skipped, leased to another tab or in `excluded` are left out, with their duplicates.
        """
        self._leases = self._other_leases(tab)
        taken = corpus.label_store.labels(task).trusted
        taken[corpus.pool.existing_rows([*self._leases, *self.skipped, *excluded])] = True
        return np.asarray(corpus.in_scope(task) & ~corpus.pool.include_duplicates(taken))

    def _other_leases(self, tab: str) -> dict[str, _Lease]:
        now = time.monotonic()
        return {photo: lease for photo, lease in self._leases.items() if lease.tab != tab and lease.expiry_time > now}

    def _lease(self, tab: str, contents: list[str]) -> None:
        self._leases |= dict.fromkeys(contents, _Lease(tab, time.monotonic() + _LEASE_SECONDS))

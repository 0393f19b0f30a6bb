"""A pool with its labels and what the networks see in it. When photos are added, a new one takes its place."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import logsumexp
from threadpoolctl import threadpool_limits

from curbside.catalog.catalog import Catalog
from curbside.datasets.dataset import latest_split
from curbside.labelling.learner import Inputs
from curbside.labelling.ledger import Ledger
from curbside.labelling.lesson import Evidence, Lesson, study
from curbside.labelling.looks import Looks
from curbside.labelling.pool import load_pool
from curbside.labelling.tasks import Task
from curbside.models.backbone import Backbone
from curbside.training.probe import name_weights
from curbside.triage.network import Reading, shipped_network

_SMALLEST_BATCH, _LARGEST_BATCH = 32, 256


class Bench:
    def __init__(self, catalog: Catalog, cache: Path, prompt: str) -> None:
        self.revision, self._cache, self._prompt = catalog.revision(), cache, prompt
        self.pool = load_pool(catalog, cache)
        self.by_path = self.pool.photos["path"].arg_sort().to_numpy()
        self.ledger = Ledger(self.pool.photos)
        self.ledger.replay(catalog.history())
        self.triage = Looks(shipped_network(), self.pool, cache)
        self.eyes: list[tuple[Backbone, Looks]] = []
        self.lessons: dict[str, Lesson] = {}
        self.splits = (
            self.pool.photos.select("content", "given_split")
            .join(latest_split(cache.parent), on="content", how="left", maintain_order="left")
            .select(pl.coalesce("split", "given_split"))
            .to_series()
        )

    def open_eyes(self, backbones: Sequence[Backbone]) -> None:
        self.eyes = [(backbone, Looks(backbone.network, self.pool, self._cache)) for backbone in backbones]

    @property
    def seen(self) -> np.ndarray:
        known = [looks.known for _, looks in self.eyes]
        return np.asarray(np.logical_and.reduce(known)) if known else np.zeros(len(self.pool), bool)

    @property
    def unreadable(self) -> np.ndarray:
        return np.asarray(np.logical_or.reduce([self.triage.unreadable, *(looks.unreadable for _, looks in self.eyes)]))

    def look_further(self, tasks: Sequence[Task]) -> bool:
        """Run the networks on the next few photos, the labelled ones first. False once there are none left."""
        labelled = np.logical_or.reduce([self.ledger.labels(task).trusted for task in tasks])
        wanted = np.logical_or.reduce([self.wanted(task) for task in tasks]) | (labelled & ~self.unreadable)
        seen, worked = self.seen, False
        size = int(np.clip(seen.sum() // 4, _SMALLEST_BATCH, _LARGEST_BATCH))
        passes = [(looks, seen, size) for _, looks in self.eyes]
        if any(task.is_triage for task in tasks):
            passes.insert(0, (self.triage, self.triage.known, 8 * size))
        for looks, done, most in passes:
            rows = np.concatenate([np.flatnonzero(wanted & ~done & first)[:most] for first in (labelled, ~labelled)])
            looks.compute(rows[:most])
            worked |= bool(len(rows))
        return worked

    def wanted(self, task: Task) -> np.ndarray:
        """The photos that a task is about."""
        return np.asarray(~self.unreadable & ~(self.ledger.of_triage("usable").are("no") & task.usable_only))

    def lesson(self, task: Task) -> Lesson | None:
        lesson = self.lessons.get(task.name)
        return lesson if lesson and lesson.classes == list(task.classes) else None

    def telling_looks(self, task: Task) -> Looks:
        """The features to find similar photos by: those that the task's head reads first."""
        lesson = self.lesson(task)
        return self.eyes[lesson.choice.blocks[0] if lesson and lesson.choice else 0][1]

    def study(self, task: Task) -> Lesson:
        labels, drawn = self.ledger.labels(task), self.ledger.answered_on(task, "queue")
        evidence = self._evidence(task)
        with threadpool_limits(1):  # the other cores are for the person, and small products gain nothing from them
            lesson = study(self.pool, labels, evidence, self.wanted(task), drawn, self.lesson(task))
        self.lessons[task.name] = lesson
        return lesson

    def _evidence(self, task: Task) -> Evidence:
        eyes, seen = self.eyes, self.seen
        if task.is_triage:
            glanced = self.triage.known.copy()
            return Evidence(
                seen & glanced,
                lambda rows: Inputs([looks[rows] for _, looks in eyes], self._triage_logits(rows)),
                glanced,
                self._triage_logits,
            )
        names = [description or name for name, description in task.classes.items()]
        weights = [name_weights(backbone, names, self._prompt) for backbone, _ in eyes]

        def inputs(rows: np.ndarray) -> Inputs:
            blocks, prior = [looks[rows] for _, looks in eyes], np.zeros((len(rows), len(task.classes)), np.float32)
            for block, weight in zip(blocks, weights, strict=True):
                if weight is not None:
                    prior += block @ weight
            return Inputs(blocks, prior)

        return Evidence(seen, inputs)

    def _triage_logits(self, rows: np.ndarray) -> np.ndarray:
        """Over the eight views and `unusable`."""
        logits = Reading.of(self.triage[rows], {}).logits
        kinds, views = logits["usable"], logits["view"]
        usable = kinds[:, :1] + views - logsumexp(views, axis=1, keepdims=True)
        return np.hstack([usable, logsumexp(kinds[:, 1:], axis=1, keepdims=True)])

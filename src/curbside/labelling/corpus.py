"""A pool with its labels and what the networks see in it. When photos are added, a new one takes its place."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import logsumexp
from threadpoolctl import threadpool_limits

from curbside.catalog.catalog import Catalog
from curbside.datasets.dataset import latest_split
from curbside.inference.triage_network import TriageOutput, triage_network
from curbside.labelling.active_learner import ActiveLearner, FeatureSource, fit_active_learner
from curbside.labelling.embedding_index import EmbeddingIndex
from curbside.labelling.label_store import LabelStore
from curbside.labelling.linear_probe import ProbeInputs
from curbside.labelling.pool import load_pool
from curbside.labelling.tasks import Task
from curbside.models.backbone import Backbone
from curbside.training.probe import name_weights

_SMALLEST_BATCH, _LARGEST_BATCH = 32, 256


class Corpus:
    def __init__(self, catalog: Catalog, cache: Path, prompt: str) -> None:
        self.revision, self._cache, self._prompt = catalog.revision(), cache, prompt
        self.pool = load_pool(catalog, cache)
        self.by_path = self.pool.photos["path"].arg_sort().to_numpy()
        self.label_store = LabelStore(self.pool.photos)
        self.label_store.replay(catalog.history())
        self.triage = EmbeddingIndex(triage_network(), self.pool, cache)
        self.embeddings: list[tuple[Backbone, EmbeddingIndex]] = []
        self.learners: dict[str, ActiveLearner] = {}
        self.splits = (
            self.pool.photos.select("content", "given_split")
            .join(latest_split(cache.parent), on="content", how="left", maintain_order="left")
            .select(pl.coalesce("split", "given_split"))
            .to_series()
        )

    def load_embeddings(self, backbones: Sequence[Backbone]) -> None:
        self.embeddings = [
            (backbone, EmbeddingIndex(backbone.network, self.pool, self._cache)) for backbone in backbones
        ]

    @property
    def seen(self) -> np.ndarray:
        known = [index.known for _, index in self.embeddings]
        return np.asarray(np.logical_and.reduce(known)) if known else np.zeros(len(self.pool), bool)

    @property
    def unreadable(self) -> np.ndarray:
        return np.asarray(
            np.logical_or.reduce([self.triage.unreadable, *(index.unreadable for _, index in self.embeddings)])
        )

    def embed_next_batch(self, tasks: Sequence[Task]) -> bool:
        """Run the networks on the next few photos, the labelled ones first. False once there are none left."""
        labelled = np.logical_or.reduce([self.label_store.labels(task).trusted for task in tasks])
        wanted = np.logical_or.reduce([self.wanted(task) for task in tasks]) | (labelled & ~self.unreadable)
        seen, worked = self.seen, False
        size = int(np.clip(seen.sum() // 4, _SMALLEST_BATCH, _LARGEST_BATCH))
        passes = [(index, seen, size) for _, index in self.embeddings]
        if any(task.is_triage for task in tasks):
            passes.insert(0, (self.triage, self.triage.known, 8 * size))
        for index, done, most in passes:
            rows = np.concatenate([np.flatnonzero(wanted & ~done & first)[:most] for first in (labelled, ~labelled)])
            index.compute(rows[:most])
            worked |= bool(len(rows))
        return worked

    def wanted(self, task: Task) -> np.ndarray:
        """The photos that a task is about."""
        return np.asarray(~self.unreadable & ~(self.label_store.of_triage("usable").are("no") & task.usable_only))

    def learner(self, task: Task) -> ActiveLearner | None:
        learner = self.learners.get(task.name)
        return learner if learner and learner.classes == list(task.classes) else None

    def similarity_index(self, task: Task) -> EmbeddingIndex:
        """The features to find similar photos by: those that the task's head reads first."""
        learner = self.learner(task)
        return self.embeddings[learner.probe_settings.blocks[0] if learner and learner.probe_settings else 0][1]

    def refit(self, task: Task) -> ActiveLearner:
        labels, drawn = self.label_store.labels(task), self.label_store.answered_on(task, "queue")
        features = self._feature_source(task)
        with threadpool_limits(1):  # the other cores are for the person, and small products gain nothing from them
            learner = fit_active_learner(self.pool, labels, features, self.wanted(task), drawn, self.learner(task))
        self.learners[task.name] = learner
        return learner

    def _feature_source(self, task: Task) -> FeatureSource:
        embeddings, seen = self.embeddings, self.seen
        if task.is_triage:
            triaged = self.triage.known.copy()
            return FeatureSource(
                seen & triaged,
                lambda rows: ProbeInputs([index[rows] for _, index in embeddings], self._triage_logits(rows)),
                triaged,
                self._triage_logits,
            )
        names = [description or name for name, description in task.classes.items()]
        weights = [name_weights(backbone, names, self._prompt) for backbone, _ in embeddings]

        def inputs(rows: np.ndarray) -> ProbeInputs:
            blocks, prior = (
                [index[rows] for _, index in embeddings],
                np.zeros((len(rows), len(task.classes)), np.float32),
            )
            for block, weight in zip(blocks, weights, strict=True):
                if weight is not None:
                    prior += block @ weight
            return ProbeInputs(blocks, prior)

        return FeatureSource(seen, inputs)

    def _triage_logits(self, rows: np.ndarray) -> np.ndarray:
        """Over the eight views and `unusable`."""
        logits = TriageOutput.of(self.triage[rows], {}).logits
        kinds, views = logits["usable"], logits["view"]
        usable = kinds[:, :1] + views - logsumexp(views, axis=1, keepdims=True)
        return np.hstack([usable, logsumexp(kinds[:, 1:], axis=1, keepdims=True)])

"""A pool of photos together with its labels, its network outputs and the learners that are fitted to them."""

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
from curbside.labelling.label_store import LABEL_SCREEN, LabelStore
from curbside.labelling.linear_probe import ProbeInputs
from curbside.labelling.pool import load_pool
from curbside.labelling.tasks import Task
from curbside.models.backbone import Backbone
from curbside.training.probe import zero_shot_head_weights

_MIN_BATCH, _MAX_BATCH = 32, 256


class Corpus:
    """Everything that is indexed by the rows of one pool. When photos are added, a new corpus replaces this one.

    - `triage` holds the outputs of triage's network, and `embeddings` those of each backbone.
    - `learners` maps a task's name to its latest fit.
    - `splits` gives each photo's split in the latest run, or else the split that its source gave it.
    """

    def __init__(self, catalog: Catalog, cache: Path, prompt: str, device: str) -> None:
        self.revision, self._cache, self._prompt = catalog.revision(), cache, prompt
        self.pool = load_pool(catalog, cache)
        self.rows_by_path = self.pool.photos["path"].arg_sort().to_numpy()
        self.label_store = LabelStore(self.pool.photos)
        self.label_store.replay(catalog.history())
        self.triage = EmbeddingIndex(triage_network(device), self.pool, cache)
        self.embeddings: list[tuple[Backbone, EmbeddingIndex]] = []
        self.learners: dict[str, ActiveLearner] = {}
        splits = self.pool.photos.select("content", "given_split")
        splits = splits.join(latest_split(cache.parent), on="content", how="left", maintain_order="left")
        self.splits = splits.select(pl.coalesce("split", "given_split")).to_series()

    def load_embeddings(self, backbones: Sequence[Backbone]) -> None:
        """Load the backbones, and the embeddings from them that are already in the feature cache."""
        indexes = [EmbeddingIndex(backbone.network, self.pool, self._cache) for backbone in backbones]
        self.embeddings = list(zip(backbones, indexes, strict=True))

    @property
    def embedded(self) -> np.ndarray:
        """The mask of the photos that have an embedding from every backbone."""
        masks = [index.computed for _, index in self.embeddings]
        return np.asarray(np.logical_and.reduce(masks)) if masks else np.zeros(len(self.pool), bool)

    @property
    def unreadable(self) -> np.ndarray:
        """The mask of the photos that could not be decoded for one of the networks."""
        masks = [self.triage.unreadable, *(index.unreadable for _, index in self.embeddings)]
        return np.asarray(np.logical_or.reduce(masks))

    def embed_next_batch(self, tasks: Sequence[Task]) -> bool:
        """Run each network on one batch of the tasks' photos, labelled ones first. Returns False if none was left."""
        labelled = np.logical_or.reduce([self.label_store.labels(task).trusted for task in tasks])
        needed = np.logical_or.reduce([self.in_scope(task) for task in tasks]) | (labelled & ~self.unreadable)
        embedded, made_progress = self.embedded, False
        # The first batches are small, so that suggestions appear soon.
        batch_size = int(np.clip(embedded.sum() // 4, _MIN_BATCH, _MAX_BATCH))
        passes = [(index, needed & ~embedded, batch_size) for _, index in self.embeddings]
        if any(task.is_triage for task in tasks):
            passes.insert(0, (self.triage, needed & ~self.triage.computed, 8 * batch_size))
        for index, pending, size in passes:
            rows = np.concatenate([np.flatnonzero(pending & subset)[:size] for subset in (labelled, ~labelled)])
            index.compute(rows[:size])
            made_progress |= bool(len(rows))
        return made_progress

    def in_scope(self, task: Task) -> np.ndarray:
        """Return the mask of the readable photos, without the unusable ones if the task excludes those."""
        is_unusable = self.label_store.stored_labels(Task("usable")).is_class("no")
        return np.asarray(~self.unreadable & ~(is_unusable & task.usable_only))

    def learner(self, task: Task) -> ActiveLearner | None:
        """Return the task's latest fit, or None if there is none for its current classes."""
        learner = self.learners.get(task.name)
        return learner if learner and learner.labels.classes == list(task.classes) else None

    def similarity_index(self, task: Task) -> EmbeddingIndex:
        """Return the embeddings to find similar photos by, which are those of the first backbone that the head uses."""
        learner = self.learner(task)
        _, index = self.embeddings[learner.probe_settings.blocks[0] if learner and learner.probe_settings else 0]
        return index

    def refit(self, task: Task) -> ActiveLearner:
        """Fit the task's learner to the current labels and embeddings, keep it in `learners` and return it."""
        labels, from_queue = self.label_store.labels(task), self.label_store.answered_on(task, LABEL_SCREEN)
        features, in_scope = self._feature_source(task), self.in_scope(task)
        # The other cores are left for requests, and these small matrix products gain nothing from them.
        with threadpool_limits(1):
            learner = fit_active_learner(self.pool, labels, features, in_scope, from_queue, self.learner(task))
        self.learners[task.name] = learner
        return learner

    def _feature_source(self, task: Task) -> FeatureSource:
        """Return the head's inputs. Their prior logits come from triage in its tasks, and are otherwise zero-shot."""
        embeddings, embedded = self.embeddings, self.embedded
        if task.is_triage:

            def triage_inputs(rows: np.ndarray) -> ProbeInputs:
                """Return these rows' embeddings and the triage network's logits."""
                return ProbeInputs([index[rows] for _, index in embeddings], self._triage_logits(rows))

            triaged = self.triage.computed.copy()
            return FeatureSource(embedded & triaged, triage_inputs, triaged, self._triage_logits)
        texts = [description or name for name, description in task.classes.items()]
        zero_shot_weights = [zero_shot_head_weights(backbone, texts, self._prompt) for backbone, _ in embeddings]

        def inputs(rows: np.ndarray) -> ProbeInputs:
            blocks = [index[rows] for _, index in embeddings]
            prior = np.zeros((len(rows), len(task.classes)), np.float32)
            for block, weights in zip(blocks, zero_shot_weights, strict=True):
                if weights is not None:
                    prior += block @ weights
            return ProbeInputs(blocks, prior)

        return FeatureSource(embedded, inputs)

    def _triage_logits(self, rows: np.ndarray) -> np.ndarray:
        """Combine triage's usability and view outputs into logits over the eight views and `unusable`."""
        logits = TriageOutput.from_outputs(self.triage[rows], {}).logits
        usability, views = logits["usable"], logits["view"]
        usable_views = usability[:, :1] + views - logsumexp(views, axis=1, keepdims=True)
        return np.hstack([usable_views, logsumexp(usability[:, 1:], axis=1, keepdims=True)])

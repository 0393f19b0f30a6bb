"""A pool of photos together with its labels, its network outputs and the learners that are fitted to them."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import logsumexp
from threadpoolctl import threadpool_limits

from curbside.catalog.catalog import Catalog
from curbside.cpus import usable_cpus
from curbside.datasets.dataset import latest_split
from curbside.errors import TaskError
from curbside.inference.feature_cache import FeatureCache
from curbside.inference.triage_network import TriageOutput, triage_network
from curbside.labelling.active_learner import ActiveLearner, FeatureSource, fit_active_learner, suggest_labels
from curbside.labelling.content_keys import content_keys, find_keys
from curbside.labelling.embedding_index import EmbeddingIndex
from curbside.labelling.inventory import Inventory
from curbside.labelling.label_store import LABEL_SCREEN, LabelStore
from curbside.labelling.linear_probe import ProbeInputs
from curbside.labelling.pool import Pool, load_pool
from curbside.labelling.tasks import Task
from curbside.labelling.working_set import Selection, load_first_sample, load_working_set
from curbside.models.backbone import Backbone
from curbside.models.runtime import Network
from curbside.out_of_core.batches import iter_batches
from curbside.training.probe import zero_shot_head_weights

STILL_LISTING = "This needs every photo, and the app is still going through the workspace. Try again when it has."

_MIN_BATCH, _MAX_BATCH = 32, 256


class CorpusOptions(NamedTuple):
    """The workspace's cache folder, the zero-shot prompt, and the device for triage's network."""

    cache: Path
    prompt: str
    device: str


class Corpus:
    """Everything that is indexed by the rows of one pool. When photos are added, a new corpus replaces this one.

    - `selection` is what the pool was loaded for.
    - `is_working_set` says that the pool is only a part of the workspace. `inventory` then lists the whole, except in
      the first sample, which the app shows until the inventory is ready.
    - `triage` holds the outputs of triage's network, and `embeddings` those of each backbone.
    - `learners` maps a task's name to its latest fit.
    """

    def __init__(
        self,
        pool: Pool,
        history: Iterable[pl.DataFrame],
        options: CorpusOptions,
        selection: Selection,
        is_working_set: bool = False,
        inventory: Inventory | None = None,
        parent: "Corpus | None" = None,
    ) -> None:
        self.pool, self.selection, self.is_working_set, self.inventory = pool, selection, is_working_set, inventory
        self._options, self._parent = options, parent
        self.label_store = LabelStore(pool.photos, all_photos=inventory.rows if inventory else None)
        for batch in history:
            self.label_store.replay(batch)
        self.triage = self._new_index(triage_network(options.device))
        self.embeddings: list[tuple[Backbone, EmbeddingIndex]] = []
        self.learners: dict[str, ActiveLearner] = {}

    @classmethod
    def of_all_photos(cls, catalog: Catalog, options: CorpusOptions) -> "Corpus":
        """Load every photo of the workspace."""
        selection = Selection(catalog.revision())
        corpus = cls(load_pool(catalog, options.cache), catalog.history_batches(), options, selection)
        corpus.triage.load_stored()
        return corpus

    @classmethod
    def of_working_set(
        cls, catalog: Catalog, options: CorpusOptions, selection: Selection, inventory: Inventory | None
    ) -> "Corpus":
        """Load a selection's working set or, without an inventory, the first sample."""
        last_label_id = catalog.partial_reads.last_label_id()
        pool = load_working_set(catalog, inventory, selection) if inventory else load_first_sample(catalog)
        history = (catalog.partial_reads.history_of(batch["content"]) for batch in iter_batches(pool.photos))
        corpus = cls(pool, history, options, selection, is_working_set=True, inventory=inventory)
        # The labels that were given during the loading are replayed again, which shows any that the pool is missing.
        corpus.label_store.last_id = last_label_id
        return corpus

    def for_batch(self, pool: Pool, history: pl.DataFrame) -> "Corpus":
        """Return a corpus of one batch of the workspace's photos, given their label history."""
        return Corpus(pool, [history], self._options, self.selection, parent=self)

    def require_inventory(self) -> Inventory:
        """Return the inventory, or raise a `TaskError` if this is the first sample."""
        if self.inventory is None:
            raise TaskError(STILL_LISTING)
        return self.inventory

    def prepare_for_queries(self) -> None:
        """Load and compute now whatever the first requests would otherwise wait for."""
        self.triage.load_stored()
        _ = self.rows_by_path, self.splits

    @cached_property
    def rows_by_path(self) -> np.ndarray:
        """All the rows, in the order of their paths."""
        return self.pool.photos["path"].arg_sort().to_numpy()

    @cached_property
    def splits(self) -> pl.Series:
        """Each photo's split in the latest run, or else the split that its source gave it."""
        latest, photos = (self._parent or self)._latest_split, self.pool.photos
        # A join would index the whole run again for each batch of a search.
        rows = pl.Series(find_keys(latest["key"].to_numpy(), content_keys(photos))).replace(-1, None)
        return latest["split"].gather(rows).cast(pl.String).fill_null(photos["given_split"])

    @cached_property
    def _latest_split(self) -> pl.DataFrame:
        return latest_split(self._options.cache.parent)

    def load_embeddings(self, backbones: Sequence[Backbone]) -> None:
        """Load the backbones, and the embeddings from them that are already in the feature cache."""
        self.embeddings = [(backbone, self._new_index(backbone.network).load_stored()) for backbone in backbones]

    def has_stored_embeddings(self, photos: pl.DataFrame) -> np.ndarray:
        """Return whether the feature cache has an embedding of each of these photos from every loaded backbone."""
        masks = [
            FeatureCache(self._options.cache).has_outputs(photos, backbone.network) for backbone, _ in self.embeddings
        ]
        return np.asarray(np.logical_and.reduce(masks)) if masks else np.zeros(len(photos), bool)

    def _new_index(self, network: Network) -> EmbeddingIndex:
        return EmbeddingIndex(network, self.pool, self._options.cache, is_searched_often=self._parent is None)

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

    def embed_next_batch(self, tasks: Sequence[Task], labelled_only: bool = False) -> bool:
        """Run each network on one batch of the tasks' photos, labelled ones first. Returns False if none was left."""
        labelled = np.logical_or.reduce([self.label_store.labels(task).trusted for task in tasks])
        needed = np.logical_or.reduce([self.in_scope(task) for task in tasks]) | (labelled & ~self.unreadable)
        if labelled_only:
            needed &= labelled
        embedded, made_progress = self.embedded, False
        # The first batches are small, so that suggestions appear soon. Later ones give every core a shard to decode.
        largest = max([_MAX_BATCH, *(usable_cpus() * backbone.network.shard_size for backbone, _ in self.embeddings)])
        batch_size = int(np.clip(embedded.sum() // 4, _MIN_BATCH, largest))
        passes = [(index, needed & ~embedded, batch_size) for _, index in self.embeddings]
        if any(task.is_triage for task in tasks):
            passes.insert(0, (self.triage.load_stored(), needed & ~self.triage.computed, 8 * batch_size))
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

    def similarity_block(self, task: Task) -> int:
        """Return the index in `embeddings` of the backbone to find similar photos by: the first that the head uses."""
        learner = self.learner(task)
        return learner.probe_settings.blocks[0] if learner and learner.probe_settings else 0

    def refit(self, task: Task) -> ActiveLearner:
        """Fit the task's learner to the current labels and embeddings, keep it in `learners` and return it."""
        labels, from_queue = self.label_store.labels(task), self.label_store.answered_on(task, LABEL_SCREEN)
        features, in_scope = self._feature_source(task), self.in_scope(task)
        # The other cores are left for requests, and these small matrix products gain nothing from them.
        with threadpool_limits(1):
            learner = fit_active_learner(self.pool, labels, features, in_scope, from_queue, self.learner(task))
        self.learners[task.name] = learner
        return learner

    def adopt(self, task: Task, learner: ActiveLearner) -> ActiveLearner:
        """Keep and return a learner that has the head of another corpus's, and its suggestions for this pool."""
        if task.is_triage:
            self.triage.load_stored()
        labels, no_rows = self.label_store.labels(task), np.empty(0, np.int64)
        suggestions = suggest_labels(self._feature_source(task), labels, learner.probe, learner.temperature)
        self.learners[task.name] = replace(
            learner, labels=labels, suggestions=suggestions, suspect_rows=no_rows, question_rows=no_rows
        )
        return self.learners[task.name]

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
        zero_shot_weights = [
            zero_shot_head_weights(backbone, texts, self._options.prompt) for backbone, _ in embeddings
        ]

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

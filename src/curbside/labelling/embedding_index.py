"""Storage of one network's outputs for a pool of photos, and nearest-neighbour search among them."""

import tempfile
from pathlib import Path
from typing import Self

import numpy as np

from curbside.images.decode import FULL_BOX
from curbside.inference.feature_cache import FeatureCache
from curbside.labelling.pool import Pool
from curbside.models.runtime import Network
from curbside.parallel import chunked

_MAX_EXACT_SEARCH = 20_000
_PCA_DIMENSIONS = 48
_SHORTLIST_SIZE = 1500
_ROWS_PER_LOAD = 2**15


class EmbeddingIndex:
    """One network's outputs for a pool, loaded from the feature cache and extended a batch at a time.

    `computed` is the mask of the photos that have outputs, and `unreadable` of those that could not be decoded. The
    index is empty until `load_stored` is called. Unless it `is_searched_often`, it isn't prepared for a fast search.
    """

    def __init__(self, network: Network, pool: Pool, cache: Path, is_searched_often: bool = True) -> None:
        self._network, self._pool, self._cache = network, pool, cache
        self._is_searched_often, self._is_loaded = is_searched_often, False
        self.computed, self.unreadable = np.zeros(len(pool), bool), np.zeros(len(pool), bool)
        self._outputs = np.empty((0, 0), np.float32)
        self._pca: tuple[np.ndarray, np.ndarray] | None = None  # This is the basis and each photo's projection on it.

    def load_stored(self) -> Self:
        """Load the outputs that the feature cache has, unless that has been done, and return this index."""
        if not self._is_loaded:
            cache, photos = FeatureCache(self._cache), self._pool.photos.select("path", "content")
            for rows in chunked(np.flatnonzero(cache.has_outputs(photos, self._network)), _ROWS_PER_LOAD):
                self._insert(rows, cache.outputs(photos[rows], self._network))
            self._is_loaded = True
        return self

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(self._outputs[rows])

    def compute(self, rows: np.ndarray) -> None:
        """Run the network on those of the rows that have no outputs yet, and save the outputs in the feature cache."""
        rows = rows[~self.computed[rows]]
        photos = self._pool.photos[rows]
        if not (batches := list(self._network.stream([(path, FULL_BOX) for path in photos["path"]]))):
            return
        readable = np.array([error is None for _, errors in batches for error in errors])
        outputs = np.concatenate([outputs for outputs, _ in batches])[readable]
        self.unreadable[rows[~readable]] = True
        if readable.any():
            contents = photos["content"].filter(readable).to_list()
            FeatureCache(self._cache).store_outputs(contents, outputs, self._network)
            self._insert(rows[readable], outputs)

    def nearest(self, query: np.ndarray, mask: np.ndarray, limit: int = _SHORTLIST_SIZE) -> np.ndarray:
        """Return up to `limit` rows in `mask`, in descending order of their dot product with the query vector.

        In a large pool, PCA projections are ranked first, and only a shortlist of the best is ranked exactly.
        """
        rows = np.flatnonzero(mask & self.computed)
        if self._pca and len(rows) > _SHORTLIST_SIZE:
            basis, projections = self._pca
            # `einsum` avoids BLAS, whose threads run very slowly while the linear head is being refitted.
            similarity = np.einsum("ij,j", projections, query @ basis)[rows]
            rows = np.sort(rows[np.argpartition(similarity, -_SHORTLIST_SIZE)[-_SHORTLIST_SIZE:]])
        return rows[np.argsort(-np.einsum("ij,j", self[rows], query), kind="stable")[:limit]] if len(rows) else rows

    def _insert(self, rows: np.ndarray, outputs: np.ndarray) -> None:
        """Store outputs in a memory-mapped file, and fit the PCA once there are too many for an exact search."""
        if not len(rows):
            return
        if not len(self._outputs):
            with tempfile.TemporaryFile(dir=self._cache) as file:
                self._outputs = np.memmap(file, np.float32, "w+", shape=(len(self._pool), outputs.shape[1]))
        self._outputs[rows] = outputs
        if self._pca:
            basis, projections = self._pca
            projections[rows] = outputs @ basis
        self.computed[rows] = True
        if self._is_searched_often and not self._pca and self.computed.sum() > _MAX_EXACT_SEARCH:
            computed_rows = np.flatnonzero(self.computed)
            covariance = np.cov(self[computed_rows[:_MAX_EXACT_SEARCH]], rowvar=False)
            basis = np.linalg.eigh(covariance).eigenvectors[:, -_PCA_DIMENSIONS:].astype(np.float32)
            projections = np.zeros((len(self._pool), basis.shape[1]), np.float32)
            for batch in chunked(computed_rows, 2**13):
                projections[batch] = self[batch] @ basis
            self._pca = basis, projections

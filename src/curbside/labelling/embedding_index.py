"""One network's outputs for a pool, filled in bit by bit, and search among them."""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from curbside.images.decode import FULL_BOX
from curbside.inference.feature_cache import FeatureCache
from curbside.labelling.pool import Pool
from curbside.models.runtime import Network
from curbside.parallel import chunked

# Past this many photos, a search ranks short sketches first and then only the best of those in full.
_SEARCHED_IN_FULL = 20_000
_SKETCH_SIZE = 48
_SHORTLIST = 1500


class EmbeddingIndex:
    def __init__(self, network: Network, pool: Pool, cache: Path) -> None:
        self._network, self._pool, self._cache = network, pool, cache
        self.known, self.unreadable = np.zeros(len(pool), bool), np.zeros(len(pool), bool)
        self._rows = np.empty((0, 0), np.float32)
        self._sketch: tuple[np.ndarray, np.ndarray] | None = None
        for keys, outputs in FeatureCache(cache).stored_outputs(network):
            rows = pool.rows_of(pl.Series(keys).cast(pl.String))
            self._put(rows[rows >= 0], outputs[rows >= 0])

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(self._rows[rows])

    def compute(self, rows: np.ndarray) -> None:
        photos = self._pool.photos[rows := rows[~self.known[rows]]]
        if not (shards := list(self._network.stream([(path, FULL_BOX) for path in photos["path"]]))):
            return
        read = np.array([error is None for _, errors in shards for error in errors])
        outputs = np.concatenate([outputs for outputs, _ in shards])[read]
        self.unreadable[rows[~read]] = True
        if read.any():
            FeatureCache(self._cache).store_outputs(photos["content"].filter(read).to_list(), outputs, self._network)
            self._put(rows[read], outputs)

    def nearest(self, query: np.ndarray, among: np.ndarray, most: int = _SHORTLIST) -> np.ndarray:
        """The rows, of those marked in `among`, that are most like the query: best first."""
        rows = np.flatnonzero(among & self.known)
        if self._sketch and len(rows) > _SHORTLIST:
            basis, sketches = self._sketch
            # `einsum` stays off BLAS, whose threads crawl while the head refits.
            similarity = np.einsum("ij,j", sketches, query @ basis)[rows]
            rows = np.sort(rows[np.argpartition(similarity, -_SHORTLIST)[-_SHORTLIST:]])
        return rows[np.argsort(-np.einsum("ij,j", self[rows], query), kind="stable")[:most]] if len(rows) else rows

    def _put(self, rows: np.ndarray, outputs: np.ndarray) -> None:
        if not len(rows):
            return
        if not len(self._rows):
            with tempfile.TemporaryFile(dir=self._cache) as file:
                self._rows = np.memmap(file, np.float32, "w+", shape=(len(self._pool), outputs.shape[1]))
        self._rows[rows] = outputs
        if self._sketch:
            self._sketch[1][rows] = outputs @ self._sketch[0]
        self.known[rows] = True
        if not self._sketch and self.known.sum() > _SEARCHED_IN_FULL:
            known = np.flatnonzero(self.known)
            spread = np.cov(self[known[:_SEARCHED_IN_FULL]], rowvar=False)
            basis = np.linalg.eigh(spread)[1][:, -_SKETCH_SIZE:].astype(np.float32)
            sketches = np.zeros((len(self._pool), basis.shape[1]), np.float32)
            for batch in chunked(known, 2**13):
                sketches[batch] = self[batch] @ basis
            self._sketch = basis, sketches

"""The API for finding where a model will fail, and why."""

from pathlib import Path
from typing import Any

from curbside.errors import SourceError
from curbside.models.saved_model import load_model
from curbside.pipelines.store import PathLike
from curbside.results import Bias, Corrupted, Explained
from curbside.settings import Settings
from curbside.sources.read import SourceLike, merge_file_arguments
from curbside.workspace.base import Base


class Failures(Base):
    def robustness(
        self, model: PathLike, source: "SourceLike | None" = None, *, sample: int | None = None, **settings: Any
    ) -> Corrupted:
        """Score a model under corruption, on labelled photos or, with no source, on its own test split."""
        from curbside.pipelines.failures import robustness
        from curbside.pipelines.train import scored_photos

        folder, chosen = self._store.model_folder(model), Settings.load(**settings)
        loaded = load_model(folder)
        dataset = scored_photos(self._store, folder, loaded, source, chosen)
        return robustness(self._store, folder.name, loaded, dataset, sample, chosen.seed)

    def bias(
        self,
        source: SourceLike,
        *,
        on: str | None = None,
        sample: int | None = None,
        test: "SourceLike | None" = None,
        preset: str | Path | None = None,
        **settings: Any,
    ) -> Bias:
        """Train plainly and robustly, on the slice `on` if given, and score both on the rest and under corruption."""
        from curbside.pipelines.failures import bias

        return bias(self._store, *self._frozen(source, test, preset, settings), on, sample)

    def explain(self, model: PathLike, *sources: SourceLike, kernel: str = "edges", **settings: Any) -> Explained:
        """Heat maps, the nearest training photos, and the network's kernels and feature maps."""
        from curbside.pipelines.failures import explain

        if not sources:
            raise SourceError("Give at least one photo to explain.")
        listed = [self._store.read(source, Settings.load(**settings)) for source in merge_file_arguments(sources)]
        return explain(self._store, self._store.model_folder(model), self._store.merge_sources(listed), kernel)

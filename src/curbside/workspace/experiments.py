"""The API for experiments. Where one takes a source, a saved model stands for its dataset and settings."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from curbside.errors import SettingsError
from curbside.pipelines.store import PathLike, absolute
from curbside.results import Comparison, Previewed, Result
from curbside.settings import Combine
from curbside.sources.read import SourceLike
from curbside.workspace.base import Base


class Experiments(Base):
    def preview(
        self,
        source: SourceLike,
        *,
        write: PathLike | None = None,
        test: "SourceLike | None" = None,
        preset: str | Path | None = None,
        **settings: Any,
    ) -> Previewed:
        """Show the balancing plan and augmented samples. `write` is a new folder for the samples, or a .csv list."""
        from curbside.pipelines.experiments import preview

        return preview(self._store, self._frozen(source, test, preset, settings)[0], absolute(write) if write else None)

    def compare(
        self,
        *models: Any,
        sweep: Mapping[str, Sequence[Any]] | None = None,
        study: Literal["crop", "architecture", "views"] | None = None,
        test: "SourceLike | None" = None,
        preset: str | Path | None = None,
        **settings: Any,
    ) -> Comparison:
        """Saved models; or, for one model or source, a model trained for each side of a study or value of a sweep."""
        from curbside.pipelines import experiments

        store = self._store
        if not sweep and not study:
            if settings or preset or test is not None:
                raise SettingsError("Saved models are compared as they are. Settings go with --sweep or --study.")
            return experiments.compare(
                store, [experiments.saved_entry(store, store.model_folder(own)) for own in models], None
            )
        if len(models) != 1:
            raise SettingsError("A sweep or a study starts from one model or source.")
        frozen, stem = self._frozen(models[0], test, preset, settings)
        variants = experiments.variants_of(frozen, sweep or {}, study)
        return experiments.compare(store, experiments.trained_entries(store, frozen, stem, variants), study)

    def ensemble(
        self,
        *models: PathLike,
        combine: Combine = "mean",
        tta: bool = False,
        name: str | None = None,
        overwrite: bool = False,
    ) -> Result:
        """Join saved models of one dataset into a new one."""
        from curbside.pipelines.experiments import ensemble

        self._store.check_name(name, overwrite)
        return ensemble(self._store, list(map(self._store.model_folder, models)), combine, tta, name, overwrite)

    def distil(
        self,
        teacher: PathLike,
        *,
        pseudo: "SourceLike | None" = None,
        name: str | None = None,
        overwrite: bool = False,
        **settings: Any,
    ) -> Result:
        """Train one small network on a model's dataset and answers, and on its answers for the `pseudo` photos."""
        from curbside.pipelines.experiments import distil

        self._store.check_name(name, overwrite)
        return distil(self._store, self._store.model_folder(teacher), pseudo, settings, name, overwrite)

    def fetch(self, name: Literal["gtsrb"], folder: PathLike | None = None, *, mirror: str | None = None) -> Path:
        """Download a benchmark, check it and unpack it. Returns its folder, which is a source."""
        from curbside.sources.gtsrb import GTSRB_URL, fetch_gtsrb

        if name.lower() != "gtsrb":
            raise SettingsError(f"There is no data set {name!r} to fetch, only gtsrb.")
        return fetch_gtsrb(absolute(folder or "gtsrb"), mirror or GTSRB_URL, self._store.cache / "gtsrb", self.progress)

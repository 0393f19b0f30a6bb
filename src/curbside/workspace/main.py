"""The API for the main job, on top of the other areas."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from curbside.errors import SourceError
from curbside.inference.prediction_table import Answers, stream_predictions
from curbside.models.saved_model import load_model, read_description
from curbside.pipelines.store import PathLike, absolute
from curbside.results import Added, Plan, Result, Status, Triaged
from curbside.settings import Effort, Settings
from curbside.sources import arrays
from curbside.sources.photo_table import field_names
from curbside.sources.read import SourceLike, merge_file_arguments
from curbside.storage import atomic_write
from curbside.workspace.experiments import Experiments
from curbside.workspace.failures import Failures
from curbside.workspace.labelling import Labelling
from curbside.workspace.shipping import Shipping


class Workspace(Labelling, Experiments, Failures, Shipping):
    """One folder with a catalog, a cache, models and reports. It is made when something is first stored.

    Wherever a method takes `**settings`, those are fields of `Settings`.
    """

    def run(
        self,
        source: SourceLike,
        *,
        label: str | None = None,
        group: str | None = None,
        test: "SourceLike | None" = None,
        pseudo: "SourceLike | None" = None,
        preset: str | Path | None = None,
        effort: Effort | None = None,
        seed: int | None = None,
        name: str | None = None,
        overwrite: bool = False,
        **settings: Any,
    ) -> Result:
        """Split `source`, train a model, score it and write its report."""
        from curbside.pipelines.train import train

        chosen = Settings.load(preset, label=label, group=group, effort=effort, seed=seed, **settings)
        self._store.check_name(name, overwrite)
        return train(self._store, self._store.read(source, chosen), test, pseudo, chosen, name, overwrite)

    def plan(
        self, source: SourceLike, *, test: "SourceLike | None" = None, preset: str | Path | None = None, **settings: Any
    ) -> Plan:
        """The dry run: labels, groups, counts, time and disk, with nothing stored or downloaded."""
        from curbside.pipelines.train import plan

        return plan(self._store, source, test, Settings.load(preset, **settings))

    def add(self, source: SourceLike, **settings: Any) -> Added:
        """Keep a source for `train` and `triage`. Adding it again reads only the files that are new or changed."""
        files = self._store.scan_quietly(self._store.add(source, Settings.load(**settings)).files)
        copies = self._store.count_duplicates(files)
        return Added(files.select("path", "status", "reason"), int(files["fresh"].sum()), copies, field_names(files))

    def remove(self, source: PathLike) -> int:
        """Undo `add`. The files and their labels stay. Returns how many photos the source had."""
        return self._store.remove(source)

    def train(
        self,
        *,
        test: "SourceLike | None" = None,
        pseudo: "SourceLike | None" = None,
        preset: str | Path | None = None,
        name: str | None = None,
        overwrite: bool = False,
        **settings: Any,
    ) -> Result:
        """`run` on everything that has been added."""
        from curbside.pipelines.train import train

        chosen = Settings.load(preset, **settings)
        self._store.check_name(name, overwrite)
        return train(self._store, self._store.merge_sources(self._store.added()), test, pseudo, chosen, name, overwrite)

    def predict(
        self,
        model: PathLike,
        *sources: SourceLike,
        top: int = 1,
        probabilities: bool = False,
        unsure_below: float | None = None,
        precision: float | None = None,
        **settings: Any,
    ) -> pl.DataFrame:
        """A row for every picture, or with `group` for every group: `path`, `label`, `confidence`, `error`, …"""
        return pl.concat(
            self.stream(model, *sources, answers=Answers(top, probabilities, unsure_below, precision), **settings)
        )

    def stream(
        self, model: PathLike, *sources: SourceLike, answers: Answers | None = None, **settings: Any
    ) -> Iterator[pl.DataFrame]:
        """`predict`, a few rows at a time."""
        loaded, chosen = load_model(self._store.model_folder(model)), Settings.load(**settings)
        if not sources:
            raise SourceError("Give at least one source to predict on.")
        listed = [
            arrays.to_image_list(source) if arrays.is_pixels(source) else self._store.read(source, chosen).files
            for source in merge_file_arguments(sources)
        ]
        return stream_predictions(loaded, listed, (answers or Answers()).for_model(loaded), chosen.group, self.progress)

    def evaluate(self, model: PathLike, source: "SourceLike | None" = None, **settings: Any) -> Result:
        """Score a saved model on new labelled photos or, with no source, on its own test split."""
        from curbside.pipelines.train import evaluate

        return evaluate(self._store, self._store.model_folder(model), source, Settings.load(**settings))

    def triage(
        self,
        *sources: SourceLike,
        reject: Sequence[str] = (),
        reject_like: Sequence[PathLike] = (),
        corrections: "SourceLike | None" = None,
        boxes: PathLike | None = None,
        detector: str | None = None,
        write_boxes: PathLike | None = None,
        pack: PathLike | None = None,
        pack_size: int | None = None,
        overwrite: bool = False,
        **settings: Any,
    ) -> Triaged:
        """Add the sources, and give each photo its box, verdict and view. With none, triage all that was added."""
        from curbside.pipelines import triage

        store, chosen = self._store, Settings.load(**settings)
        outputs = triage.Outputs(
            absolute(write_boxes) if write_boxes else None, absolute(pack) if pack else None, pack_size
        )
        outputs.check(overwrite)
        wishes = triage.wishes(store, reject, reject_like, boxes, detector)
        source = store.merge_sources(
            [store.add(source, chosen) for source in merge_file_arguments(sources)] or store.added()
        )
        if corrections is not None:
            triage.record_corrections(store, corrections)
        return triage.triage(store, source, chosen, wishes, outputs)

    def thumbnails(
        self, listings: Any, *, reject: Sequence[str] = (), reject_like: Sequence[PathLike] = (), **settings: Any
    ) -> Any:
        """A scraper's table with `thumbnail_shows_car` and `best_thumbnail` added: pandas for pandas, else Polars."""
        from curbside.pipelines import triage

        return triage.with_thumbnails(
            self._store, listings, Settings.load(**settings), triage.wishes(self._store, reject, reject_like)
        )

    def demo(self) -> Result:
        """The whole pipeline on road signs that it draws itself, with no download."""
        from curbside.images.drawn_signs import draw_signs

        folder = self.root / "drawn-signs"
        self.progress.note(f"The demo's road signs are drawn, not photographed. They are in {folder}")
        if not folder.is_dir():
            with atomic_write(folder) as draft:
                draw_signs(draft)
        return self.run(folder, preset="signs", effort="quick", epochs=30, name=self._store.unused_name("drawn-signs"))

    def status(self) -> Status:
        return Status(
            self._store.catalog.sizes() if self._store.has_catalog else {},
            {folder.name: read_description(folder) for folder in self._store.models()},
        )

"""The public API. It wires the stages together and computes nothing.

The stages of training are imported where they are used, so that `predict` starts without SQLAlchemy, SciPy or torch.
"""

import itertools
import os
import re
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from curbside.errors import ModelError, SourceError, WorkspaceError
from curbside.evaluation.predictions import Answers, failures, predictions
from curbside.ingest import arrays
from curbside.ingest.read import SourceLike, read_source
from curbside.ingest.scan import scan
from curbside.ingest.source import USED, Source, complete, field_names
from curbside.models.model import MANIFEST, Model
from curbside.progress import SILENT, Progress, count, some
from curbside.results import Added, Plan, Result, Status
from curbside.settings import DEFAULT_WORKSPACE, Effort, Settings
from curbside.storage import CATALOG_FILE, staged

if TYPE_CHECKING:
    from curbside.catalog.catalog import Catalog
    from curbside.datasets.build import Draft
    from curbside.evaluation.outcome import Outcome

PathLike = str | os.PathLike[str]


class Workspace:
    """One folder with a catalog, a cache, models and reports. It is made when something is first stored."""

    def __init__(self, folder: PathLike = DEFAULT_WORKSPACE, progress: Progress = SILENT) -> None:
        self.root = Path(os.path.abspath(os.path.expanduser(folder)))
        self.progress = progress
        self._cache = self.root / "cache"

    def run(
        self,
        source: SourceLike,
        *,
        label: str | None = None,
        group: str | None = None,
        test: "SourceLike | None" = None,
        preset: str | Path | None = None,
        effort: Effort | None = None,
        seed: int | None = None,
        name: str | None = None,
        overwrite: bool = False,
        **settings: Any,
    ) -> Result:
        """Split `source`, train a model, score it and write its report. `settings` are fields of `Settings`."""
        chosen = Settings.load(preset, label=label, group=group, effort=effort, seed=seed, **settings)
        self._check_name(name, overwrite)
        return self._train(
            self._draft(read_source(source, chosen, self.root), test, chosen, self.root),
            chosen,
            name,
            overwrite,
        )

    def plan(
        self,
        source: SourceLike,
        *,
        test: "SourceLike | None" = None,
        preset: str | Path | None = None,
        **settings: Any,
    ) -> Plan:
        """The dry run: labels, groups, counts, time and disk, with nothing stored."""
        from curbside.training.estimate import estimate

        chosen = Settings.load(preset, **settings)
        with tempfile.TemporaryDirectory() as scratch:
            draft = self._draft(read_source(source, chosen, Path(scratch)), test, chosen, Path(scratch))
            sizes = draft.class_sizes()
            costs = estimate(draft.files.filter(USED), list(sizes), chosen)
        return Plan(draft.files.select("path", "status", "reason", "label"), sizes, draft.named_groups(), costs)

    def add(self, source: SourceLike, **settings: Any) -> Added:
        """Remember a source for `train`. Adding it again reads only the files that are new or changed."""
        from curbside.ingest.copies import with_copies

        found = read_source(source, Settings.load(**settings), self.root)
        for note in found.notes:
            self.progress.note(note)
        files = with_copies(self._scan(found.files))
        self._catalog.record_source(found.location, found.files, found.notes)
        photos = files.filter(USED)
        return Added(
            files.select("path", "status", "reason"),
            int(files["fresh"].sum()),
            len(photos) - photos["picture"].n_unique(),
            field_names(files),
        )

    def train(
        self,
        *,
        test: "SourceLike | None" = None,
        preset: str | Path | None = None,
        name: str | None = None,
        overwrite: bool = False,
        **settings: Any,
    ) -> Result:
        """`run` on everything that has been added."""
        chosen = Settings.load(preset, **settings)
        self._check_name(name, overwrite)
        if not (sources := self._sources()):
            raise WorkspaceError(f"Nothing has been added to {self.root}. Use `add` first, or `run`.")
        files = complete(*(source.files for source in sources)).unique("path", keep="last", maintain_order=True)
        added = Source(str(self.root), files, [note for source in sources for note in source.notes])
        return self._train(self._draft(added, test, chosen, self.root), chosen, name, overwrite)

    def predict(
        self,
        model: PathLike,
        *sources: SourceLike,
        top: int = 1,
        probabilities: bool = False,
        unsure_below: float | None = None,
        **settings: Any,
    ) -> pl.DataFrame:
        """A row for every picture: `path`, `label`, `confidence`, `error`, `name`, and the columns asked for."""
        return pl.concat(self.stream(model, *sources, answers=Answers(top, probabilities, unsure_below), **settings))

    def stream(
        self, model: PathLike, *sources: SourceLike, answers: Answers | None = None, **settings: Any
    ) -> Iterator[pl.DataFrame]:
        """`predict`, a few rows at a time."""
        loaded, chosen, answers = (
            Model.load(self._model_folder(model)),
            Settings.load(**settings),
            answers or Answers(),
        )
        if not sources:
            raise SourceError("Give at least one source to predict on.")
        # All are listed first, so that a mistyped last source fails before the work and not after it.
        listed = [
            arrays.pictures_in(source) if arrays.is_pixels(source) else read_source(source, chosen, self.root).files
            for source in sources
        ]
        sizes = [len(source if isinstance(source, list) else source.filter(USED)) for source in listed]
        done = 0
        for source in listed:
            if isinstance(source, list):
                shards = predictions(loaded, pl.int_range(len(source), eager=True).cast(pl.String), answers, source)
            else:
                shards = predictions(loaded, source.filter(USED)["path"], answers)
                if len(failed := source.filter(status="failed")):
                    yield failures(loaded, failed, answers)
            for shard in shards:
                done += len(shard)
                self.progress.advance("Predicting", done, sum(sizes))
                yield shard

    def evaluate(self, model: PathLike, source: "SourceLike | None" = None, **settings: Any) -> Result:
        """Score a saved model on new labelled photos or, with no source, on its own test split."""
        from curbside.evaluation.outcome import Outcome
        from curbside.evaluation.scoring import evaluate_test, own_test_photos, unseen_photos

        folder, chosen = self._model_folder(model), Settings.load(**settings)
        loaded = Model.load(folder)
        if source is None:
            dataset = own_test_photos(folder, loaded, [folder.parent.parent, self.root], self._scan)
        else:
            found = read_source(source, replace(chosen, label=chosen.label or loaded.label), self.root)
            dataset = unseen_photos(loaded, self._scan(found.files), list(found.notes), chosen)
        outcome = Outcome(loaded, dataset, chosen, evaluate_test(loaded, dataset, self._cache, self.progress))
        with self._catalog.writing:
            return self._report(outcome, self._free_name(f"{folder.name}-evaluation"), folder)

    def demo(self) -> Result:
        """The whole pipeline on road signs that it draws itself, with no download."""
        from curbside.images.drawn_signs import draw_signs

        folder = self.root / "drawn-signs"
        self.progress.note(f"The demo's road signs are drawn, not photographed. They are in {folder}")
        if not folder.is_dir():
            with staged(folder) as draft:
                draw_signs(draft)
        return self.run(folder, preset="signs", effort="quick", epochs=30, name=self._free_name("drawn-signs"))

    def status(self) -> Status:
        models = {
            manifest.parent.name: Model.load(manifest.parent).about["description"]
            for manifest in sorted(self.root.glob(f"models/[!.]*/{MANIFEST}"))
        }
        return Status({source.location: len(source.files.filter(USED)) for source in self._sources()}, models)

    @cached_property
    def _catalog(self) -> "Catalog":
        from curbside.catalog.catalog import Catalog

        return Catalog(self.root)

    def _sources(self) -> list[Source]:
        return [Source(*row) for row in self._catalog.sources()] if (self.root / CATALOG_FILE).exists() else []

    def _scan(self, files: pl.DataFrame) -> pl.DataFrame:
        files = scan(files, self._catalog, self.progress)
        failed = files.filter(status="failed")
        for path, reason in failed.select("path", "reason").head(20).iter_rows():
            self.progress.note(f"Failed: {path}: {reason}")
        if len(failed) > 20:
            self.progress.note(f"In all, {count(len(failed), 'file')} failed.")
        return files

    def _draft(self, source: Source, test: "SourceLike | None", settings: Settings, store: Path) -> "Draft":
        from curbside.datasets.build import draft_dataset

        draft = draft_dataset(source, None if test is None else read_source(test, settings, store), settings)
        for note in (*draft.notes, *draft.choices()):
            self.progress.note(note)
        return draft

    def _train(self, draft: "Draft", settings: Settings, name: str | None, overwrite: bool) -> Result:
        from curbside.datasets.build import freeze, scheme_of, with_pictures_compared
        from curbside.evaluation.outcome import train_and_score

        compared = with_pictures_compared(draft, self._scan(draft.files))
        scheme = scheme_of(compared, settings)
        with self._catalog.writing:
            dataset = freeze(compared, self._catalog.placements(scheme), settings)
            self._catalog.record_placements(scheme, dataset.photos().filter(external=False))
        for note in (*dataset.notes[len(draft.notes) :], dataset.summary()):
            self.progress.note(note)
        outcome = train_and_score(dataset, settings, self._cache, self.progress)
        with self._catalog.writing:
            self._check_name(name, overwrite)
            name = name or self._free_name("model" if draft.label == "folder" else re.sub(r"\W+", "-", draft.label))
            dataset.save(self.root)
            result = self._report(outcome, name, self.root / "models" / name)
            # Last, because a model's folder is what says that the run finished and its name is taken.
            with staged(result.model) as folder:
                outcome.model.save(folder)
        return result

    def _report(self, outcome: "Outcome", name: str, model: Path) -> Result:
        from curbside.report.write import PAGE, write_report

        folder = self.root / "reports" / name
        with staged(folder) as draft:
            write_report(outcome, name, draft)
        return Result(model, folder / PAGE, outcome.test.scores, outcome.cross_validated, outcome.findings)

    def _check_name(self, name: str | None, overwrite: bool) -> None:
        if name is None:
            return
        if not re.fullmatch(r"\w[\w .+=,()-]{0,99}", name):
            raise WorkspaceError(f"{name!r} can't name a folder. Use letters, digits, spaces and - _ . only.")
        if not overwrite and (self.root / "models" / name).exists():
            raise WorkspaceError(f"{self.root / 'models' / name} exists. Choose another --name, or add --overwrite.")

    def _free_name(self, stem: str) -> str:
        names = (stem if number == 1 else f"{stem}-{number}" for number in itertools.count(1))
        return next(
            name for name in names if not any((self.root / kind / name).exists() for kind in ("models", "reports"))
        )

    def _model_folder(self, model: PathLike) -> Path:
        for folder in (Path(os.path.abspath(os.path.expanduser(model))), self.root / "models" / model):
            if (folder / MANIFEST).is_file():
                return folder
        known = (
            some([manifest.parent.name for manifest in sorted(self.root.glob(f"models/[!.]*/{MANIFEST}"))]) or "none"
        )
        raise ModelError(
            f"{os.fspath(model)} is neither a model's folder nor a model in {self.root}, which has: {known}."
        )

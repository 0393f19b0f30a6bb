"""The public API. Each command is a method here, and most of them call a function in `curbside.pipelines`.

The command line builds its arguments and help from these signatures and from the first line of each docstring.
Pipelines are imported inside the methods, so that `--help` loads no large library, and `predict` loads no torch.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from curbside.cpus import limit_thread_pools
from curbside.errors import SettingsError
from curbside.options import Option
from curbside.progress import SILENT, Progress
from curbside.settings import DECLARATIONS, DEFAULT_WORKSPACE, LABELLING_PORT, LOOPBACK, Settings

if TYPE_CHECKING:
    import polars as pl

    from curbside import results
    from curbside.inference.prediction_table import Answers
    from curbside.labelling.tasks import Task
    from curbside.pipelines.store import Store
    from curbside.sources.read import SourceLike
    from curbside.web.server import Server

PathLike = str | os.PathLike[str]

_SOURCE = "A photo, a folder, an archive, or a table of paths or URLs."
SourceArgument = Annotated["SourceLike", Option("SOURCE", _SOURCE)]
MoreSources = Annotated["SourceLike", Option("SOURCE", "More sources to combine with the first.", "none")]
SourceOrModel = Annotated["SourceLike", Option("SOURCE|MODEL", f"{_SOURCE} A model stands for its dataset.")]
ScoredSource = Annotated["SourceLike | None", Option("SOURCE", "Labelled photos.", "the model's test split")]
TestSource = Annotated["SourceLike | None", Option("SOURCE", "Use these photos as the test split.", section="Split")]
PseudoSource = Annotated[
    "SourceLike | None", Option("SOURCE", "Unlabelled photos to pseudo-label and then train on.", section="Ensembles")
]
ModelArgument = Annotated[PathLike, Option("MODEL", "A model's folder, or its name in the workspace.")]
Preset = Annotated[str | Path | None, Option("NAME|FILE", "cars, roads, signs, gtsrb, or a TOML file of settings.")]
ModelName = Annotated[str | None, Option("NAME", "The name of the new model.", "the label, numbered if it is taken")]
OverwriteModel = Annotated[bool, Option(None, "Replace the model of that name.")]
OverwriteFile = Annotated[bool, Option(None, "Replace an output file, even if it has been edited.")]
OutputFile = Annotated[PathLike | None, Option("FILE", "Write the rows to this .csv, .parquet or .jsonl file.")]
OnlyNew = Annotated[bool, Option(None, "Leave out the photos that an earlier run with this option answered.")]
UnsureBelow = Annotated[float | None, Option("0..1", "Mark predictions under this confidence as unsure.")]
CorruptedSample = Annotated[int | None, Option("N", "The number of photos to corrupt.", "3,000, or 64 for a backbone")]
Reject = Annotated[Sequence[str], Option("TEXT", "Also reject photos that match this text: 'car under a tarp'.")]
RejectLike = Annotated[Sequence[PathLike], Option("SOURCE", "Also reject photos that resemble these examples.")]
TaskName = Annotated[str, Option("TASK", "What to label, such as colour. `view` corrects triage.")]
Classes = Annotated[Sequence[str] | Mapping[str, str], Option("A,B,C", "Classes to add to the task.")]
Device = Annotated[str, replace(DECLARATIONS["device"].option, section=None)]
Host = Annotated[str, Option("ADDRESS", "The address to listen on. Any but a loopback address requires a token.")]
Port = Annotated[int, Option("N", "The port to listen on. 0 takes a free one.")]


class Workspace:
    """A folder that holds a catalog of photos, a cache, models and reports. It is created when first written to.

    Wherever a method takes `**settings`, those are fields of `Settings`.

    Example:
        workspace = Workspace("cars")
        result = workspace.run("listings.csv", label="brand", preset="cars")
        predictions = workspace.predict(result, "new-photos/")
    """

    def __init__(self, folder: PathLike = DEFAULT_WORKSPACE, progress: Progress = SILENT) -> None:
        limit_thread_pools()  # This comes before the import, because Polars reads its limit as it loads.
        from curbside.pipelines.store import Store

        self._store = Store(folder, progress)
        self.root, self.progress, self.outputs = self._store.root, progress, self._store.outputs

    def __repr__(self) -> str:
        return f"Workspace({str(self.root)!r})"

    def demo(self, *, device: Device = "auto") -> "results.Result":
        """Try the whole pipeline on road signs that Curbside draws itself, with no download."""
        from curbside.pipelines.run import demo

        return demo(self._store.on(device), device)

    def run(
        self,
        source: SourceArgument,
        *more_sources: MoreSources,
        test: TestSource = None,
        pseudo: PseudoSource = None,
        preset: Preset = None,
        name: ModelName = None,
        overwrite: OverwriteModel = False,
        **settings: Any,
    ) -> "results.Result":
        """Split the photos of one or more sources, train a classifier, score it and write its report."""
        from curbside.pipelines.run import run

        parsed = Settings.load(preset, **settings)
        return run(self._store.on(parsed.device), [source, *more_sources], test, pseudo, parsed, name, overwrite)

    def train(
        self,
        *,
        test: TestSource = None,
        pseudo: PseudoSource = None,
        preset: Preset = None,
        name: ModelName = None,
        overwrite: OverwriteModel = False,
        **settings: Any,
    ) -> "results.Result":
        """Do what `run` does, on all the sources that have been added."""
        from curbside.pipelines.run import run

        parsed = Settings.load(preset, **settings)
        return run(self._store.on(parsed.device), [], test, pseudo, parsed, name, overwrite)

    def plan(
        self,
        source: SourceArgument,
        *more_sources: MoreSources,
        test: TestSource = None,
        preset: Preset = None,
        name: ModelName = None,
        overwrite: OverwriteModel = False,
        **settings: Any,
    ) -> "results.Plan":
        """Return the labels, groups, split, time and disk space of a run, without storing or downloading anything."""
        from curbside.pipelines.plan import plan_run

        self._store.check_model_name(name, overwrite)
        return plan_run(self._store, [source, *more_sources], test, Settings.load(preset, **settings))

    def plan_add(self, source: SourceArgument, **settings: Any) -> "results.Plan":
        """Return what `plan` does, but only the status of each file if the source can't be trained on as it is."""
        from curbside.pipelines.plan import plan_add

        return plan_add(self._store, source, Settings.load(**settings))

    def predict(
        self,
        model: ModelArgument,
        *sources: SourceArgument,
        top: Annotated[int, Option("K", "Give the K most probable classes.")] = 1,
        probabilities: Annotated[bool, Option(None, "Give the probability of every class.")] = False,
        unsure_below: UnsureBelow = None,
        precision: Annotated[
            float | None, Option("0..1", "Choose --unsure-below so that the other predictions have this precision.")
        ] = None,
        group: Annotated[
            str | None, Option("FIELD", "Predict once for each value of a field, or each 'folder'.")
        ] = None,
        only_new: OnlyNew = False,
        output: OutputFile = None,
        overwrite: OverwriteFile = False,
        **settings: Any,
    ) -> "pl.DataFrame":
        """Classify photos with a saved model.

        Returns a row for each photo or group, with `path`, `label`, `confidence`, `error` and more. A table
        keeps its rows, and its columns follow those.
        """
        import polars as pl

        from curbside.inference.prediction_table import Answers

        answers = Answers(top, probabilities, unsure_below, precision)
        options = {"group": group, "only_new": only_new, "output": output, "overwrite": overwrite, **settings}
        return pl.concat(self.stream(model, *sources, answers=answers, **options))

    def stream(
        self,
        model: ModelArgument,
        *sources: SourceArgument,
        answers: "Answers | None" = None,
        only_new: bool = False,
        output: PathLike | None = None,
        overwrite: bool = False,
        **settings: Any,
    ) -> "Iterator[pl.DataFrame]":
        """Yield the rows of `predict` in small batches. `answers` chooses the columns.

        The `output` appears, and `only_new` remembers the photos, only if the iterator is run to its end.
        """
        from curbside.pipelines.predict import predict

        parsed = _table_settings(settings)
        return predict(self._store.on(parsed.device), model, sources, answers, parsed, output, overwrite, only_new)

    def evaluate(self, model: ModelArgument, source: ScoredSource = None, **settings: Any) -> "results.Result":
        """Score a saved model on labelled photos, and write a report."""
        from curbside.pipelines.evaluate import evaluate

        parsed = Settings.load(**settings)
        return evaluate(self._store.on(parsed.device), model, source, parsed)

    def add(self, source: SourceArgument, **settings: Any) -> "results.Added":
        """Check the photos of a source, and keep it in the workspace for `train`, `triage` and `label`.

        Adding a source again reads only the files that are new or changed.
        """
        from curbside.pipelines.add import add

        return add(self._store, source, Settings.load(**settings))

    def remove(self, source: Annotated[PathLike, Option("SOURCE", "A source, as `status` lists it.")]) -> int:
        """Remove an added source from the workspace. Its files and their labels are kept.

        Returns the number of photos that the source had.
        """
        from curbside.pipelines.add import remove

        return remove(self._store, source)

    def status(self) -> "results.Status":
        """List the workspace's sources and models."""
        from curbside.results import Status

        return Status(self._store.source_sizes(), self._store.model_descriptions())

    def doctor(
        self, *, device: Annotated[str | None, Option("NAME", "Check only this device.", "all of them")] = None
    ) -> "results.Diagnosis":
        """Check and time each device against known answers, and list the versions, cached models and free disk."""
        from curbside.pipelines.doctor import doctor

        return doctor(self.root, device, self.progress)

    def triage(
        self,
        *sources: Annotated["SourceLike", Option("SOURCE", _SOURCE, "all added sources")],
        reject: Reject = (),
        reject_like: RejectLike = (),
        corrections: Annotated[
            "SourceLike | None", Option("TABLE", "Learn from corrected verdicts, such as an edited triage CSV.")
        ] = None,
        boxes: Annotated[PathLike | None, Option("PATH", "Take boxes from YOLO, VOC, COCO or CVAT files.")] = None,
        detector: Annotated[str | None, Option("NAME|DIR", "Take boxes from a Hugging Face detector.")] = None,
        write_boxes: Annotated[
            PathLike | None, Option("PATH", "Write the boxes to a COCO .json file, or as YOLO files to a new folder.")
        ] = None,
        pack: Annotated[
            PathLike | None, Option("FILE.zip", "Write the usable photos' crops, with their fields, groups and split.")
        ] = None,
        pack_size: Annotated[int | None, Option("PIXELS", "Shrink the packed crops to this longest side.")] = None,
        only_new: OnlyNew = False,
        output: OutputFile = None,
        overwrite: OverwriteFile = False,
        **settings: Any,
    ) -> "results.Triaged":
        """Find the car in each photo, the side that it is seen from, and whether the photo is usable.

        The sources are added to the workspace.
        """
        from curbside.pipelines.triage import TriageFiles, read_triage_options, triage

        parsed, files = _table_settings(settings), TriageFiles.checked(write_boxes, pack, pack_size, overwrite)
        files = files.with_table(self._store, output, corrections, overwrite, only_new)
        options = read_triage_options(self._store, reject, reject_like, boxes, detector, parsed.device)
        return triage(self._store.on(parsed.device), sources, corrections, parsed, options, files, only_new)

    def thumbnails(
        self,
        listings: Annotated[Any, Option("TABLE", "A table of listings with their thumbnails and photos.")],
        *,
        reject: Reject = (),
        reject_like: RejectLike = (),
        output: OutputFile = None,
        overwrite: OverwriteFile = False,
        **settings: Any,
    ) -> Any:
        """Say whether each listing's thumbnail shows the car, and which of its photos would be the best thumbnail.

        Returns the table with `thumbnail_shows_car` and `best_thumbnail` added: as pandas for pandas, else as Polars.
        """
        from curbside.pipelines.thumbnails import check_thumbnails

        parsed = _table_settings(settings)
        return check_thumbnails(self._store.on(parsed.device), listings, reject, reject_like, parsed, output, overwrite)

    def label(
        self,
        task: TaskName,
        *sources: Annotated["SourceLike", Option("SOURCE", "Photos to add first.", "none")],
        classes: Classes = (),
        host: Host = LOOPBACK,
        port: Port = LABELLING_PORT,
        preset: Preset = None,
        **settings: Any,
    ) -> "Server":
        """Label the workspace's photos in the browser, with a model that learns as you go.

        Returns a server that runs at its `url` until it is closed.
        """
        from curbside.pipelines.label import prepare_labelling
        from curbside.web.labelling_app import serve_labelling

        parsed = Settings.load(preset, **settings)
        session, opened = prepare_labelling(self._store.on(parsed.device), task, sources, classes, parsed)
        return serve_labelling(session, opened, host, port)

    def task(
        self,
        name: TaskName,
        *,
        classes: Classes = (),
        describe: Annotated[Mapping[str, str] | None, Option("CLASS=TEXT", "Describe what a class looks like.")] = None,
        rename: Annotated[
            Mapping[str, str] | None, Option("OLD=NEW", "Rename a class, or merge it into another.")
        ] = None,
        delete: Annotated[Sequence[str], Option("CLASS", "Delete a class. Its photos become unlabelled.")] = (),
        target: Annotated[int | None, Option("N", "The number of labels wanted for each class.")] = None,
        clear_model_labels: Annotated[bool, Option(None, "Remove the labels that a model gave.")] = False,
    ) -> "Task":
        """Create a labelling task or change its classes, and list them.

        `classes` may be a mapping from each class to its description.
        """
        from curbside.pipelines import label

        session = label.open_for_editing(self._store, name, changes_labels=bool(delete) or clear_model_labels)
        task = label.edit_task(session, name, classes, rename, delete, target, describe)
        if clear_model_labels:
            label.clear_model_labels(session, name, self.progress)
        return task

    def apply(
        self,
        task: TaskName,
        *,
        above: Annotated[float, Option("0..1", "The lowest confidence to accept.")] = 0.9,
        preset: Preset = None,
        **settings: Any,
    ) -> "results.Applied":
        """Label a task's remaining photos automatically where the model is confident."""
        from curbside.pipelines.label import apply

        parsed = Settings.load(preset, **settings)
        return apply(self._store.on(parsed.device), task, above, parsed)

    def import_labels(self, task: TaskName, source: SourceArgument, **settings: Any) -> int:
        """Import a task's labels from a table or from class folders.

        Returns the number of distinct photos that got a label.
        """
        from curbside.pipelines.label import import_labels

        return import_labels(self._store, task, source, Settings.load(**settings))

    def export_labels(
        self,
        task: TaskName,
        target: Annotated[PathLike | None, Option("FILE.csv|DIR", "A CSV file, or a new folder.")] = None,
        *,
        with_model: Annotated[bool, Option(None, "Include model labels.")] = False,
        overwrite: OverwriteFile = False,
    ) -> "pl.DataFrame":
        """Write a task's labels as a table or as class folders.

        Returns the labels. With no `target`, nothing is written.
        """
        from curbside.pipelines.label import export_labels

        return export_labels(self._store, task, target, with_model, overwrite)

    def preview(
        self,
        source: SourceOrModel,
        *,
        write: Annotated[
            PathLike | None, Option("DIR|FILE.csv", "Write the samples as class folders or a list.")
        ] = None,
        test: TestSource = None,
        preset: Preset = None,
        **settings: Any,
    ) -> "results.Previewed":
        """Show the balancing plan and the augmented samples that training would get."""
        from curbside.pipelines.prepare import prepare_source_or_model
        from curbside.pipelines.preview import preview

        store = self._store_for(preset, settings)
        return preview(store, prepare_source_or_model(store, source, test, preset, settings), write)

    def export_dataset(
        self,
        source: SourceOrModel,
        folder: Annotated[PathLike, Option("DIR", "A new or empty folder.")],
        *,
        format: Annotated[
            Literal["folders", "yolo", "coco", "parquet"],
            Option(None, "Class folders, boxes for YOLO or COCO, or Hugging Face Parquet."),
        ] = "folders",
        test: TestSource = None,
        preset: Preset = None,
        **settings: Any,
    ) -> "pl.DataFrame":
        """Write a cleaned and split dataset for another trainer.

        Returns a row for each exported sample, with its `label`, `split`, `group_id` and `original` path.
        """
        from curbside.pipelines.export_dataset import export_dataset

        return export_dataset(self._store_for(preset, settings), source, folder, format, test, preset, settings)

    def compare(
        self,
        *models: Annotated[Any, Option("MODEL|SOURCE", "Saved models, or one model or source for a sweep or study.")],
        sweep: Annotated[
            Mapping[str, Sequence[Any]] | None, Option("SETTING=A,B", "Train a model with each of these values.")
        ] = None,
        study: Annotated[
            Literal["crop", "architecture", "views"] | None,
            Option(None, "Compare crops with whole photos, a CNN with a ViT, or a model for each view."),
        ] = None,
        test: TestSource = None,
        preset: Preset = None,
        **settings: Any,
    ) -> "results.Comparison":
        """Compare models or settings on one dataset, and say which differences are significant."""
        from curbside.pipelines.compare import compare_saved_models, compare_variants
        from curbside.pipelines.prepare import prepare_source_or_model

        store = self._store_for(preset, settings)
        if not sweep and not study:
            if settings.keys() - {"device"} or preset or test is not None:
                raise SettingsError("Saved models are compared as they are. Settings go with --sweep or --study.")
            return compare_saved_models(store, models)
        if len(models) != 1:
            raise SettingsError("A sweep or a study starts from one model or source.")
        prepared = prepare_source_or_model(store, models[0], test, preset, settings)
        return compare_variants(store, prepared, sweep or {}, study)

    def ensemble(
        self,
        *models: ModelArgument,
        name: ModelName = None,
        overwrite: OverwriteModel = False,
        combine: Annotated[Literal["mean", "vote"], DECLARATIONS["combine"].option] = "mean",
        tta: Annotated[bool, Option(None, "Add test-time augmentation.")] = False,
        device: Device = "auto",
    ) -> "results.Result":
        """Combine saved models of one dataset into a new model."""
        from curbside.pipelines.ensemble import ensemble

        return ensemble(self._store.on(device), models, combine, tta, name, overwrite, device)

    def distil(
        self,
        teacher: ModelArgument,
        *,
        pseudo: PseudoSource = None,
        name: ModelName = None,
        overwrite: OverwriteModel = False,
        **settings: Any,
    ) -> "results.Result":
        """Train one small, fast network to imitate a saved model, on that model's dataset."""
        from curbside.pipelines.distil import distil

        return distil(self._store_for(None, settings), teacher, pseudo, settings, name, overwrite)

    def fetch(
        self,
        name: Annotated[Literal["gtsrb"], Option(None, "The data set.")],
        folder: Annotated[PathLike | None, Option("DIR", "Where to unpack it.", "a folder of its name")] = None,
        *,
        mirror: Annotated[str | None, Option("URL", "Another address that has the same archives.")] = None,
    ) -> Path:
        """Download a benchmark's official archives, check them and unpack them.

        Returns the folder, which can be used as a source.
        """
        from curbside.sources.gtsrb import GTSRB_URL, fetch_gtsrb
        from curbside.storage import absolute_path

        if name.lower() != "gtsrb":
            raise SettingsError(f"There is no data set {name!r} to fetch, only gtsrb.")
        return fetch_gtsrb(
            absolute_path(folder or "gtsrb"), mirror or GTSRB_URL, self._store.cache / "gtsrb", self.progress
        )

    def robustness(
        self, model: ModelArgument, source: ScoredSource = None, *, sample: CorruptedSample = None, **settings: Any
    ) -> "results.Corrupted":
        """Score a model in fog, at night, and under 17 other kinds of corruption."""
        from curbside.pipelines.robustness import robustness

        parsed = Settings.load(**settings)
        return robustness(self._store.on(parsed.device), model, source, sample, parsed)

    def bias(
        self,
        source: SourceOrModel,
        *,
        on: Annotated[str | None, Option("RULE", "Train only on the photos that meet a condition: light=day.")] = None,
        sample: CorruptedSample = None,
        test: TestSource = None,
        preset: Preset = None,
        **settings: Any,
    ) -> "results.Bias":
        """Train with and without corruptions, and score both models on photos unlike their training set."""
        from curbside.pipelines.bias import bias
        from curbside.pipelines.prepare import prepare_source_or_model

        store = self._store_for(preset, settings)
        return bias(store, prepare_source_or_model(store, source, test, preset, settings), on, sample)

    def explain(
        self,
        model: ModelArgument,
        *sources: SourceArgument,
        kernel: Annotated[str, Option("NAME|ROWS", "The convolution kernel to show step by step.")] = "edges",
        **settings: Any,
    ) -> "results.Explained":
        """Show heat maps for a model's predictions, the nearest training photos, and the network's feature maps."""
        from curbside.pipelines.explain import explain

        parsed = Settings.load(**settings)
        return explain(self._store.on(parsed.device), model, sources, kernel, parsed)

    def export(
        self,
        model: ModelArgument,
        file: Annotated[PathLike, Option("FILE.onnx", "The file to write.")],
        *,
        check: Annotated["SourceLike | None", Option("SOURCE", "Photos to check it on.", "the test split")] = None,
        sample: Annotated[
            int | None, Option("N", "The number of photos to check.", "2,000, or 100 for a backbone")
        ] = None,
        int8: Annotated[bool, Option(None, "Quantise the model, and report the accuracy that this costs.")] = False,
        overwrite: OverwriteFile = False,
    ) -> "results.Exported":
        """Write a model as one ONNX file, after checking that it agrees with `predict`."""
        from curbside.pipelines.export import export

        return export(self._store, model, file, check, sample, int8, overwrite)

    def serve(
        self,
        model: Annotated[PathLike, Option("MODEL", "A model's folder or name, or `triage` to serve triage alone.")],
        *,
        host: Host = LOOPBACK,
        port: Port = 8000,
        max_upload: Annotated[float, Option("MIB", "The size limit of a request.")] = 25,
        queue: Annotated[int, Option("N", "The number of requests that may wait at once.")] = 256,
        unsure_below: UnsureBelow = None,
        device: Device = "auto",
    ) -> "Server":
        """Serve a model over HTTP, with a page to drop photos on.

        Returns a server that runs at its `url` until it is closed.
        """
        from curbside.models.device_choice import choose_device
        from curbside.web.prediction_app import serve_model

        if not (0 < max_upload <= 1024 and queue >= 1 and 0 <= (unsure_below or 0) <= 1):
            raise SettingsError("--max-upload is up to 1024 MiB, --queue at least 1, and --unsure-below from 0 to 1.")
        triage_only = model == "triage" and not self._store.is_model(model)
        loaded = None if triage_only else self._store.open_model(model).model
        return serve_model(
            loaded, choose_device(device), unsure_below or 0, host, port, round(max_upload * 2**20), queue
        )

    def _store_for(self, preset: str | Path | None, settings: Mapping[str, Any]) -> "Store":
        """Return the store on the device that a preset or the settings name, when those may apply to a saved model."""
        named = {name: value for name, value in settings.items() if name.lower() == "device"}
        return self._store.on(Settings.load(preset, **named).device)


def _table_settings(settings: Mapping[str, Any]) -> Settings:
    """Load the settings of a method that writes a table, whose command also has the option `--csv`."""
    if "csv" in settings:
        raise SettingsError("In Python, give the file as output= instead of csv=.")
    return Settings.load(**settings)

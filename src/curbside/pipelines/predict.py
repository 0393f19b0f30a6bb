"""The `predict` command."""

import os
from collections.abc import Iterator, Sequence
from importlib.metadata import version

import numpy as np
import polars as pl

from curbside.errors import SettingsError, SourceError
from curbside.inference.checkpoint import PredictionCheckpoint
from curbside.inference.group_predictions import group_key, number_groups
from curbside.inference.input_rows import input_rows, with_original_types
from curbside.inference.prediction_table import Answers, stream_predictions
from curbside.models.checksums import checksum
from curbside.out_of_core.positions import select_rows
from curbside.out_of_core.queries import collect_column
from curbside.pipelines.seen_photos import SeenPhotos
from curbside.pipelines.store import PathLike, SavedModel, Store
from curbside.pipelines.table_output import TableOutput
from curbside.settings import Settings
from curbside.sources.arrays import is_pixels, to_image_list
from curbside.sources.read import SourceLike, merge_file_arguments

Input = pl.LazyFrame | list[np.ndarray]  # This is one source's `input_rows`, or its images.


def predict(
    store: Store,
    model_name: PathLike,
    sources: Sequence[SourceLike],
    answers: Answers | None,
    settings: Settings,
    output: PathLike | None,
    overwrite: bool,
    only_new: bool,
) -> Iterator[pl.DataFrame]:
    """List the sources, and return an iterator over batches of their predictions. Nothing is scanned or cached.

    The `output` appears, and the new photos are remembered, when the last batch has been taken. A long run that
    stops before that is resumed by the next call with the same model and sources.
    """
    file = TableOutput(store, output, "predict", "discard" if overwrite else "refuse", only_new) if output else None
    saved = store.open_model(model_name)
    if not sources:
        raise SourceError("Give at least one source to predict on.")
    answers = (answers or Answers()).for_model(saved.model)
    # The model's files are examined as soon as it is loaded, because they may be replaced during a long run.
    statuses = {file.name: file.stat() for file in os.scandir(saved.folder) if file.is_file()}
    locations, inputs = _read_inputs(store, merge_file_arguments(sources), saved, settings)

    def describe_job() -> object:
        files = sorted((name, file.st_size, file.st_mtime_ns, file.st_ino) for name, file in statuses.items())
        networks = [network.cache_key for network in saved.model.networks]
        return version("curbside"), files, networks, answers, settings.group

    def run() -> Iterator[pl.DataFrame]:
        with PredictionCheckpoint(store.root, (str(saved.folder), locations), describe_job, store.progress) as saving:
            seen, wanted = _find_new(store, saved, inputs, settings.group) if only_new else (None, inputs)
            on_read = seen.mark_answered if seen else None
            checkpoint = saving if len(locations) == len(inputs) else None  # Images in memory don't outlast a run.
            batches = stream_predictions(
                saved.model, wanted, answers, settings.group, store.progress, on_read, checkpoint
            )
            yield from file.write_through(batches) if file else batches
            if seen:
                seen.record()

    return run()


def _read_inputs(
    store: Store, sources: Sequence[SourceLike], saved: SavedModel, settings: Settings
) -> tuple[list[str], list[Input]]:
    """Return the locations of the sources that are files, and each source's images or `input_rows`.

    With several sources the columns stay text, to be stacked.
    """
    locations, inputs = [], list[Input]()
    for given in sources:
        if is_pixels(given):
            inputs.append(to_image_list(given))
            continue
        source = store.read(given, settings)
        for note in source.notes:
            store.progress.note(note)
        rows = input_rows(source, by_box=saved.model.learned_from_boxes)
        locations.append(source.location)
        inputs.append(with_original_types(rows, source, given) if len(sources) == 1 else rows)
    return locations, inputs


def _find_new(
    store: Store, saved: SavedModel, inputs: Sequence[Input], group: str | None
) -> tuple[SeenPhotos, list[Input]]:
    """Return the photos that this model hasn't answered, and their rows. A group that has one keeps all its rows."""
    tables = [table for table in inputs if isinstance(table, pl.LazyFrame)]
    if len(tables) < len(inputs):
        raise SettingsError("only_new needs photos that are files, and these images are in memory.")
    rows = pl.concat(tables, how="diagonal_relaxed")
    # The manifest names each network by a hash of it, so these two files cover the whole model.
    model_files = sorted([*saved.folder.glob("*.json"), *saved.folder.glob("*.safetensors")])
    seen = SeenPhotos(store, rows, saved.name, list(map(checksum, model_files)), group)
    is_wanted = collect_column(rows, seen.is_new).to_numpy()
    if group:
        groups = number_groups(rows, group_key(rows, group))
        is_wanted = np.bincount(groups[is_wanted], minlength=len(groups))[groups] > 0
    return seen, [select_rows(rows, is_wanted)]

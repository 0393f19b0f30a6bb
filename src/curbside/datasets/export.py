"""Writing a dataset for other trainers: as class folders, for YOLO or COCO, or as Hugging Face Parquet."""

import json
from collections.abc import Iterator, Sequence
from itertools import chain, groupby, islice
from pathlib import Path

import polars as pl

from curbside.datasets.dataset import Dataset
from curbside.datasets.export_formats import write_coco, write_yolo_labels
from curbside.datasets.model_labels import IS_TRAINING_ONLY, is_unscorable
from curbside.errors import DatasetError, PhotoError
from curbside.formatting import abbreviate_list, pluralise
from curbside.images.decode import FULL_BOX, Box
from curbside.images.portable import portable_images
from curbside.names import normalise_name
from curbside.parallel import chunked, map_in_threads
from curbside.progress import Progress
from curbside.sources.class_folders import GROUP_FIELD, folder_names, write_manifest
from curbside.sources.objects import is_object, sample_regions
from curbside.sources.photo_table import BOX_COLUMNS, FIELD_PREFIX, IS_USED, LABEL_SOURCE_FIELD, field_names
from curbside.storage import atomic_write, escape_for_spreadsheets

BOX_FORMATS = ("yolo", "coco")
FORMATS = ("folders", *BOX_FORMATS, "parquet")
INDEX_FILE = "curbside-index.csv"
_SPLIT_FOLDERS = {"train": "train", "validation": "val", "test": "test"}
_ROWS_PER_GROUP = 100  # Hugging Face uses row groups of this size for images, so that one is quick to read.
_MAX_SHARD_BYTES = 500_000_000


def export_dataset(dataset: Dataset, folder: Path, format: str, progress: Progress) -> pl.DataFrame:
    """Write the used samples to a folder, which appears only when it is complete. Return the table of what it holds."""
    label_source = pl.when(is_unscorable(dataset.files) | IS_TRAINING_ONLY).then(pl.lit("model"))
    samples = dataset.photos().drop("signature").with_columns(label_source.alias(LABEL_SOURCE_FIELD)).collect()
    if format in BOX_FORMATS:
        samples = _with_boxes(samples, dataset.files, progress)
    samples = samples.sort("split", "split_unit", "path", maintain_order=True)
    with atomic_write(folder) as draft:
        draft.mkdir()
        if format == "parquet":
            return _write_parquet(samples, dataset.classes, draft, progress)
        if format in BOX_FORMATS:
            samples = _write_detection_set(samples, dataset.classes, draft, format, progress)
        else:
            samples = _write_class_folders(samples, dataset.classes, draft, progress)
        index = _index_table(samples, with_boxes=format in BOX_FORMATS).insert_column(0, samples["file"])
        escape_for_spreadsheets(index).write_csv(draft / INDEX_FILE)
    return index


def _with_boxes(samples: pl.DataFrame, files: pl.LazyFrame, progress: Progress) -> pl.DataFrame:
    """Return the samples that have a box of their own or, failing that, one from triage, with a `box_source`."""
    samples = samples.with_columns(box_source=pl.when(pl.col("x1").is_null()).then(pl.lit("triage")))
    if "box" in samples.columns:
        found = (pl.col("box").list.get(index, null_on_oob=True).fill_nan(None) for index in range(4))
        samples = samples.with_columns(map(pl.coalesce, BOX_COLUMNS, found))
    boxed = samples.drop_nulls(BOX_COLUMNS)
    if boxed.is_empty():
        raise DatasetError(
            "This format needs boxes, and the photos have none. For photos of cars, add --triage to find them. "
            "Otherwise choose --format folders or --format parquet."
        )
    if from_triage := boxed["box_source"].count():
        progress.note(f"Triage's network drew {pluralise(from_triage, 'box')}.")
    if len(boxed) < len(samples):  # A trainer would take such a photo for one that shows no object.
        progress.note(f"Left out for having no box: {pluralise(len(samples) - len(boxed), 'photo')}.")
    excluded_objects = files.filter(~IS_USED, is_object(files)).select("path", "reason").collect()
    if len(left_out := excluded_objects.filter(pl.col("path").is_in(boxed["path"].implode()))):
        progress.note(
            f"The exported photos also show {pluralise(len(left_out), 'excluded object')}, which a detector will learn "
            f"as background: {abbreviate_list(left_out['reason'].unique().sort().to_list(), 3)}."
        )
    return boxed


def _index_table(samples: pl.DataFrame, with_boxes: bool = False) -> pl.DataFrame:
    """Return each sample's label, split, group and origin, and the user's fields that have other names."""
    columns = {
        "label": pl.col("label"),
        "split": pl.col("split"),
        GROUP_FIELD: pl.col("split_unit"),
        LABEL_SOURCE_FIELD: pl.col(LABEL_SOURCE_FIELD),
        "original": pl.coalesce("url", "path"),
    } | ({"box_source": pl.col("box_source")} if with_boxes else {})
    taken = set(map(normalise_name, [*columns, "file", "image"]))
    columns |= {name: pl.col(FIELD_PREFIX + name) for name in field_names(samples) if normalise_name(name) not in taken}
    return samples.select(column.alias(name) for name, column in columns.items())


def _encode(samples: pl.DataFrame, regions: Sequence[Box], progress: Progress) -> Iterator[tuple[str, bytes]]:
    """Yield a distinct file name and an image for each row. The name starts with the row's group."""

    def encode_shard(rows: list[tuple[str, Box]]) -> list[tuple[bytes, str]]:
        images = []
        for path, same_photo in groupby(rows, lambda row: row[0]):
            try:
                images += portable_images(path, [region for _, region in same_photo])
            except PhotoError as error:
                raise DatasetError(f"{path} can no longer be read ({error}). Export again.") from error
        return images

    shards = chunked(list(zip(samples["path"], regions, strict=True)), 16)
    images = chain.from_iterable(map_in_threads(encode_shard, shards))
    for number, (group, (data, suffix)) in enumerate(zip(samples["split_unit"], images, strict=True), 1):
        yield f"{group:06}_{number}{suffix}", data
        progress.advance("Writing", number, len(samples))


def _write_images(
    samples: pl.DataFrame, regions: Sequence[Box], folder: pl.Expr, root: Path, progress: Progress
) -> pl.DataFrame:
    """Write each row's image into its `folder` below `root`, and return the rows with that `file`."""
    files, parents = [], samples.select(folder).to_series()
    for parent, (name, data) in zip(parents, _encode(samples, regions, progress), strict=True):
        (root / parent).mkdir(parents=True, exist_ok=True)
        (root / parent / name).write_bytes(data)
        files.append(f"{parent}/{name}")
    return samples.with_columns(file=pl.Series(files))


def _write_manifest(samples: pl.DataFrame, class_folders: dict[str, str], root: Path) -> None:
    """Record the groups and the model labels, which the layouts can't express, for Curbside to read back."""
    groups = {Path(file).name: str(group) for file, group in samples.select("file", "split_unit").iter_rows()}
    model_labelled = samples.drop_nulls(LABEL_SOURCE_FIELD)["file"].unique(maintain_order=True)
    write_manifest(root, class_folders, 1, model_labelled.to_list(), groups)


def _write_class_folders(samples: pl.DataFrame, classes: list[str], root: Path, progress: Progress) -> pl.DataFrame:
    """Write `SPLIT/CLASS/` folders of whole photos, or of the objects if those are the samples."""
    class_folders = folder_names(classes)
    folder = pl.col("split").replace(_SPLIT_FOLDERS) + "/" + pl.col("label").replace(class_folders)
    samples = _write_images(samples, sample_regions(samples), folder, root, progress)
    # `ImageFolder` numbers the folders that it finds, so a missing one would shift the later classes in that split.
    splits = samples["split"].unique().replace(_SPLIT_FOLDERS).sort()
    wanted = (f"{split}/{name}" for split in splits for name in class_folders.values())
    empty = [name for name in wanted if not (root / name).exists()]
    for name in empty:
        (root / name).mkdir()
    if empty:
        progress.note(f"These folders are empty, so give ImageFolder allow_empty=True: {abbreviate_list(empty, 3)}.")
    _write_manifest(samples, class_folders, root)
    return samples


def _write_detection_set(
    samples: pl.DataFrame, classes: list[str], root: Path, format: str, progress: Progress
) -> pl.DataFrame:
    """Write each photo once to `SPLIT/images/`, with YOLO's `SPLIT/labels/` and `data.yaml` or COCO's files."""
    import yaml

    key = ["split", "path"]
    photos = samples.unique(key, maintain_order=True)
    folder = pl.col("split").replace(_SPLIT_FOLDERS) + "/images"
    photos = _write_images(photos, [FULL_BOX] * len(photos), folder, root, progress)
    samples = samples.join(photos.select(*key, "file"), on=key, maintain_order="left")
    splits = {split: name for split, name in _SPLIT_FOLDERS.items() if split in samples["split"]}
    for split, name in splits.items():
        boxes = samples.filter(split=split).with_columns(pl.col("file").str.strip_prefix(f"{name}/images/"))
        if format == "yolo":
            write_yolo_labels(root / name / "labels", boxes, classes)
        else:
            (root / "annotations").mkdir(exist_ok=True)
            write_coco(root / "annotations" / f"instances_{name}.json", boxes, classes)
    if format == "yolo":
        # With no `path`, Ultralytics starts from this file's folder, so the export can be moved.
        config = {name: f"{name}/images" for name in splits.values()} | {"names": dict(enumerate(classes))}
        (root / "data.yaml").write_text(yaml.safe_dump(config, allow_unicode=True, sort_keys=False), encoding="utf-8")
    _write_manifest(samples, {}, root)
    return samples


def _write_parquet(samples: pl.DataFrame, classes: list[str], root: Path, progress: Progress) -> pl.DataFrame:
    """Write `data/SPLIT-NNNNN-of-NNNNN.parquet`, with the features that `datasets` reads from a file's metadata."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    index = _index_table(samples)
    numbers = pl.col("label").replace_strict(classes, range(len(classes)), return_dtype=pl.Int64)
    table = index.with_columns(numbers)
    features = {"image": {"_type": "Image"}, "label": {"names": classes, "_type": "ClassLabel"}}
    # `datasets` ignores a declared feature unless its column has exactly these types, which Polars doesn't write.
    columns = [(name, pa.string() if dtype == pl.String else pa.int64()) for name, dtype in table.schema.items()]
    image_type = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
    schema = pa.schema([("image", image_type), *columns], {"huggingface": json.dumps({"info": {"features": features}})})
    images = ({"bytes": data, "path": name} for name, data in _encode(samples, sample_regions(samples), progress))
    (root / "data").mkdir()
    for (split,), rows in table.partition_by("split", as_dict=True).items():
        shards: list[Path] = []
        start = 0
        while start < len(rows):
            shards.append(root / "data" / f"{split}-{len(shards):05}")
            with pq.ParquetWriter(shards[-1], schema) as writer:
                while start < len(rows) and shards[-1].stat().st_size < _MAX_SHARD_BYTES:
                    part = rows[start : start + _ROWS_PER_GROUP]
                    values = part.to_dict(as_series=False) | {"image": list(islice(images, len(part)))}
                    writer.write_table(pa.table(values, schema=schema))
                    start += len(part)
        for shard in shards:
            shard.rename(f"{shard}-of-{len(shards):05}.parquet")
    return index

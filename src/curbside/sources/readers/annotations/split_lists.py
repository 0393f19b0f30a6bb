"""Text files that list the photos of a split, one on each line, as VOC's `ImageSets` and Darknet's `train.txt` do."""

import re
from collections.abc import Mapping
from pathlib import Path

import polars as pl

from curbside.sources.folder_names import parse_split_name
from curbside.sources.readers.annotations import base, documents


def read_split_lists(splits: Mapping[str, str | None], encoding: str | None) -> pl.DataFrame | None:
    """Return `file`, `name` and `given_split` for each line. A list that is mapped to None is named after its split."""
    rows = []
    # A photo takes its first list's split, and those of `trainval.txt` are for training unless `val.txt` has them too.
    for file in sorted(splits, key=lambda file: Path(file).stem.lower() == "trainval"):
        if split := splits[file] or parse_split_name(Path(file).stem):
            with documents.parsing(file, "a list of photos"):
                lines = documents.read_text(file, documents.MAX_DOCUMENT_BYTES, encoding).splitlines()
            # The names in VOC's lists start from the folder that holds `ImageSets`.
            place = re.sub(r"(?i)(?<=[/\\]imagesets)[/\\]main(?=[/\\])", "", file)
            rows += [(place, line.strip(), split) for line in lines if line.strip()]
    return base.annotation_rows(base.table_of(rows, ["file", "name", "given_split"])) if rows else None

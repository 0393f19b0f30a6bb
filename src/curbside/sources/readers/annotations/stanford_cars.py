"""Stanford Cars' MATLAB files: `cars_annos.mat`, or the devkit's file for each split with `cars_meta.mat`."""

import os
import pickle
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

from curbside.errors import SourceError
from curbside.sources.photo_table import BOX_COLUMNS
from curbside.sources.readers.annotations import base, documents
from curbside.sources.readers.annotations.base import Annotations, AnnotationSource, Format

MAX_MAT_BYTES = 2**27
MAX_RECORDS = 2_000_000
_META = "cars_meta.mat"
_LOADER = f"""
import math, pickle, sys
from scipy import io
if any(math.prod(shape) > {MAX_RECORDS} for _, shape, _ in io.whosmat(sys.argv[1])):
    sys.exit("it has an array of over {MAX_RECORDS:,} items")
pickle.dump(io.loadmat(sys.argv[1], squeeze_me=True, variable_names=["annotations", "class_names"]), sys.stdout.buffer)
"""
_COLUMNS = ["file", "name", "subset", "given_split", base.LABEL, *BOX_COLUMNS]


def _find(export: AnnotationSource) -> list[str]:
    files = export.files_ending_in(".mat").to_list()
    if not export.source.is_dir():
        return files
    by_name = {Path(file).stem.lower(): file for file in files if "anno" in Path(file).stem.lower()}
    # The test file was published without classes, and later with them.
    return [file for name, file in by_name.items() if f"{name}_withlabels" not in by_name]


def _parse(files: list[str], export: AnnotationSource) -> Annotations:
    tables, notes = [], []
    for file in files:
        with documents.parsing(file, "Stanford Cars' annotations"):
            variables = _load(file)
            records = variables["annotations"].ravel()
            columns = {name: [np.asarray(cell).item() for cell in records[name]] for name in records.dtype.names}
            labels, note = _name_classes(file, columns.get("class"), variables, export)
            names = columns.get("relative_im_path") or columns["fname"]
            splits = (
                ["test" if flag else "train" for flag in columns["test"]] if "test" in columns else [None] * len(names)
            )
            # MATLAB counts pixels from 1, and a box includes its last row and column.
            edges = [[float(value) - edge.endswith("1") for value in columns[f"bbox_{edge}"]] for edge in BOX_COLUMNS]
            rows = [
                (file, str(name), Path(file).stem, *rest)
                for name, *rest in zip(names, splits, labels, *edges, strict=True)
            ]
        tables.append(base.table_of(rows, _COLUMNS))
        notes.append(note)
    return Annotations(base.annotation_rows(*tables), list(dict.fromkeys(notes)))


def _load(file: str) -> dict[str, Any]:
    """Return a file's variables. SciPy reads them in another process, because corrupted bytes can crash it."""
    if os.path.getsize(file) > MAX_MAT_BYTES:
        raise ValueError(f"it is over {MAX_MAT_BYTES >> 20} MiB")
    loader = subprocess.run([sys.executable, "-P", "-c", _LOADER, file], capture_output=True)
    if loader.returncode:
        raise ValueError(loader.stderr.decode(errors="replace").strip().rpartition("\n")[2] or "it is corrupted")
    return dict(pickle.loads(loader.stdout))


def _name_classes(
    file: str, numbers: list[Any] | None, variables: dict[str, Any], export: AnnotationSource
) -> tuple[list[str | None], str]:
    """Return each record's label and a note. The names are in the file itself, or in `cars_meta.mat` near it."""
    if numbers is None:
        return [None] * variables[
            "annotations"
        ].size, f"{Path(file).name} has no classes, so its photos are unlabelled."
    folder = Path(file).parent
    nearby = [folder / _META, folder / "devkit" / _META, *(path for path in export.files_ending_in(_META))]
    names_file = file if "class_names" in variables else next(map(str, filter(os.path.isfile, nearby)), None)
    if names_file is None:
        return [str(int(number)) for number in numbers], f"No {_META} names the classes, so they keep their numbers."
    with documents.parsing(names_file, "Stanford Cars' class names"):
        cells = (variables if names_file == file else _load(names_file))["class_names"]
        names = [str(name).strip() for name in np.ravel(cells)]
    if outside := [number for number in numbers if not 1 <= number <= len(names)]:
        raise SourceError(f"{file} uses class {outside[0]}, but {names_file} names the classes 1 to {len(names)}.")
    note = f"{Path(names_file).name} names the classes, counted from 1: 1 is {names[0]}."
    return [names[int(number) - 1] for number in numbers], note


STANFORD_CARS = Format("Stanford Cars", _find, _parse)

"""Labels made of several fields: `model+year/5`, `year/1990,1998,2004`, and `brand:model` for one within another."""

import re
from itertools import pairwise

import polars as pl

from curbside.errors import SettingsError
from curbside.sources.photo_table import field_column

_JOINS = {"+": " ", ":": ": "}


def is_formula(label: str) -> bool:
    return re.search(r"[+:]|/[\d ]", label) is not None


def derived(files: pl.DataFrame, formula: str) -> pl.Expr:
    """Null for a photo that lacks any of the fields."""
    parts = re.split(r"([+:])", formula)
    return pl.concat_str(pl.lit(_JOINS[part]) if part in _JOINS else _term(files, part.strip()) for part in parts)


def _term(files: pl.DataFrame, term: str) -> pl.Expr:
    name, _, ranges = term.partition("/")
    values = pl.col(field_column(files, name.strip(), "--label")).str.strip_chars()
    if not ranges:
        return values
    if not re.fullmatch(r"\s*0*[1-9]\d{0,8}\s*(,\s*\d{1,9}\s*)*", ranges):
        raise SettingsError(f"--label: after {name}/ give a step, as in 5, or where ranges start, as in 1990,1998.")
    number = values.cast(pl.Float64, strict=False).floor().cast(pl.Int64, strict=False)
    edges = sorted(map(int, ranges.split(",")))
    if len(edges) == 1 and edges[0] < 1000:
        start = number // edges[0] * edges[0]
        return pl.format("{}-{}", start, start + edges[0] - 1)
    names = [f"{start}-{end - 1}" for start, end in pairwise(edges)]
    passed = pl.sum_horizontal((number >= edge for edge in edges), ignore_nulls=False)
    return passed.replace_strict(dict(enumerate([f"before {edges[0]}", *names, f"from {edges[-1]}"])), default=None)

"""Label formulas, which make a label from several fields or from ranges of a numeric field.

`model+year` joins two fields, and `brand:model` nests one within another. `year/5` bins a number in steps of five, and
`year/1990,1998,2004` bins it at those edges.
"""

import re
from itertools import pairwise

import polars as pl

from curbside.datasets.numbers import parse_numbers
from curbside.errors import SettingsError
from curbside.out_of_core.batches import AnyTable
from curbside.out_of_core.queries import collect_column
from curbside.sources.photo_table import IS_USED, field_column

_SEPARATORS = {"+": " ", ":": ": "}
_MAX_STEP = 999  # A single number above this is taken for an edge, such as a year.


def is_formula(label: str) -> bool:
    """Return whether a value of `--label` has the syntax of a formula."""
    return re.search(r"[+:]|/[\d ]", label) is not None


def parse_formula(files: AnyTable, formula: str) -> pl.Expr:
    """Return an expression for the formula's label, which is null for a photo that lacks any of its fields."""
    tokens = re.split(r"([+:])", formula)
    return pl.concat_str(
        pl.lit(_SEPARATORS[token]) if token in _SEPARATORS else _parse_term(files, token.strip()) for token in tokens
    )


def _parse_term(files: AnyTable, term: str) -> pl.Expr:
    """Return an expression for the text of one term: `year`, `year/5` or `year/1990,1998`."""
    name, _, bins = term.partition("/")
    column = field_column(files, name.strip(), "--label")
    if not bins:
        return pl.col(column).str.strip_chars()
    if not re.fullmatch(r"\s*0*[1-9]\d{0,8}\s*(,\s*\d{1,9}\s*)*", bins):
        raise SettingsError(f"--label: after {name}/ give a step, as in 5, or where ranges start, as in 1990,1998.")
    edges = sorted(map(int, bins.split(",")))
    number = parse_numbers(collect_column(files.filter(IS_USED), pl.col(column).unique()), edges[-1], f"--label {term}")
    number = number.floor().cast(pl.Int64, strict=False)
    if len(edges) == 1 and (step := edges[0]) <= _MAX_STEP:
        start = number // step * step
        return pl.format("{}-{}", start, start + step - 1)
    bin_names = [f"before {edges[0]}", *(f"{start}-{end - 1}" for start, end in pairwise(edges)), f"from {edges[-1]}"]
    bin_index = pl.sum_horizontal((number >= edge for edge in edges), ignore_nulls=False)
    return bin_index.replace_strict(dict(enumerate(bin_names)), default=None)

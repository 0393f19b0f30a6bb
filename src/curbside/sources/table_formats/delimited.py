"""Splitting of CSV and other delimited text into cells."""

import csv
import io
import re
from collections import Counter
from itertools import islice
from pathlib import Path

import polars as pl

from curbside.errors import SourceError
from curbside.sources.table_formats.cells import IMAGE_SUFFIX_PATTERN, SAMPLED_ROWS, names_photo
from curbside.sources.table_formats.headers import apply_header
from curbside.sources.table_formats.nested import expand_objects_column
from curbside.sources.table_formats.spaced_lists import read_spaced_list
from curbside.storage import REMOTE_SCHEMES

MAX_COLUMNS = 16_384
_SAMPLED_CHARACTERS = 2**20
_URL = re.compile(f"(?i) *(?:{REMOTE_SCHEMES})://")
_IMAGE_FILE = re.compile(rf"(?i)[^?]*{IMAGE_SUFFIX_PATTERN} *")
# Image servers take several numbers in these parameters, as in `?resize=640,480`.
_ENDS_IN_NUMBER_LIST = re.compile(r"(?i)(crop|rect|size|fit|box)=[\d.]+(,[\d.]+)+$")


def read_delimited(text: str, path: Path, encoding: str | None) -> tuple[pl.DataFrame, list[str]]:
    """Return the table in a delimited text, and notes on what was guessed. `encoding` is for files beside it."""
    text = re.sub(r"\Asep=.\n", "", text)  # Excel may name the separator in the first line.
    if not text.strip():
        raise SourceError(f"{path} is empty.")
    lines = list(islice(filter(str.strip, text[:_SAMPLED_CHARACTERS].split("\n")), SAMPLED_ROWS))
    if spaced := read_spaced_list(text, lines, path, encoding):
        return spaced
    csv.field_size_limit(2**31 - 1)  # The default of 128 KiB would refuse a long description.
    separator = _infer_separator(text)
    if '"' in text:
        text = _normalise_quotes(text, separator, path)
    if separator == "," and "://" in text:
        text = _quote_urls_with_commas(text, lines)
    if (width := max(_count_row_widths(text, separator), default=1)) > MAX_COLUMNS:
        raise SourceError(f"{path} has a row of over {MAX_COLUMNS:,} cells, so it isn't a table of photos.")
    schema = {str(index): pl.String for index in range(width)}
    cells = pl.read_csv(text.encode(), has_header=False, separator=separator, schema=schema, missing_columns="insert")
    table, notes = apply_header(cells, path)
    return expand_objects_column(table, str(path)), notes


def _count_row_widths(text: str, separator: str) -> Counter[int]:
    rows = csv.reader(io.StringIO(text[:_SAMPLED_CHARACTERS]), delimiter=separator, skipinitialspace=True)
    return Counter(len(row) for row in islice(filter(None, rows), SAMPLED_ROWS))


def _infer_separator(text: str) -> str:
    """Return the separator that cuts the first rows into the most consistent number of cells, or else a comma."""

    def consistency(separator: str) -> tuple[bool, int, bool, int]:
        usual_width, row_count = next(iter(_count_row_widths(text, separator).most_common(1)), (1, 0))
        if usual_width == 1:
            return False, 0, False, 0
        # URLs may hold commas, and no header tells them from separators in a list that starts with a URL.
        return True, row_count, separator in "\t;" and _URL.match(text) is not None, usual_width

    best = max("\t,;|", key=consistency)
    return best if consistency(best)[0] or not _URL.search(text[:_SAMPLED_CHARACTERS]) else ","


def _quote(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"'


def _normalise_quotes(text: str, separator: str, path: Path) -> str:
    """Put quotes around each cell with a stray quote, such as an inch mark, and remove spaces around quoted cells."""
    ends = re.escape(separator) + r"\n"
    quoted_cell = rf' *+("[^"]*+(?:""[^"]*+)*+") *+(?![^{ends}])'
    cell_with_quote = rf'[^"{ends}]*+"[^{ends}]*+'

    def normalise(cell: re.Match[str]) -> str:
        if cell[1]:
            return cell[1]
        if cell[0].lstrip().startswith('"') and cell[0].count('"') == 1:
            line = text.count("\n", 0, cell.start()) + 1
            raise SourceError(f"{path}, line {line}: the quote that starts {cell[0][:40]!r} doesn't end with its cell.")
        return _quote(cell[0])

    return re.sub(rf"(?<![^{ends}])(?:{quoted_cell}|{cell_with_quote})", normalise, text)


def _quote_urls_with_commas(text: str, first_lines: list[str]) -> str:
    """Put quotes around the URL in each row that has too many cells because its URL holds commas."""
    first_row = next((index for index, line in enumerate(first_lines) if any(map(_URL.match, line.split(",")))), None)
    if first_row is None:
        return text
    above = [line for line in first_lines[:first_row] if not any(map(names_photo, line.split(",")))]
    if above:
        width = max(len(row) for row in csv.reader(above))
    elif all(map(_URL.match, first_lines)):
        width = 2 if _end_in_labels(first_lines) else 1
    else:
        return text

    def quote_url(row: re.Match[str]) -> str:
        if row[0].count(",") < width:
            return row[0]
        cells = next(csv.reader([row[0]]))
        start = next((index for index, cell in enumerate(cells) if _URL.match(cell)), None)
        if start is None or len(cells) <= width or _IMAGE_FILE.fullmatch(cells[start]):
            return row[0]
        end = start + 1 + len(cells) - width
        url = ",".join(cells[start:end]).strip()
        is_url = " " not in url and not url.endswith(",")
        return ",".join(map(_quote, [*cells[:start], url, *cells[end:]])) if is_url else row[0]

    return re.sub(r'(?:"[^"]*+"|[^"\n]++)++', quote_url, text)


def _end_in_labels(lines: list[str]) -> bool:
    """Return whether the text after the last comma of lines that start with a URL is a label or the URL's own end."""
    if not all("," in line for line in lines) or any(_ENDS_IN_NUMBER_LIST.search(line[-200:]) for line in lines):
        return False
    urls, _, ends = zip(*(line.rpartition(",") for line in lines), strict=True)
    if all(map(_IMAGE_FILE.fullmatch, urls)):
        return True
    are_url_parts = [bool(re.search(r"[/=?]", end)) or names_photo(end) for end in ends]
    return sum(are_url_parts) < len(ends) / 2 and len(set(ends)) > 1

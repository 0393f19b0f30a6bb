"""Splitting of CSV and other delimited text into cells."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

import polars as pl

from curbside.errors import SourceError
from curbside.out_of_core.text_columns import concat_contiguous, share_repeated_text
from curbside.sources.table_formats.cells import IMAGE_SUFFIX_PATTERN, SAMPLED_ROWS, names_photo
from curbside.sources.table_formats.headers import apply_header
from curbside.sources.table_formats.nested import expand_objects_column
from curbside.sources.table_formats.spaced_lists import read_spaced_list
from curbside.storage import REMOTE_SCHEMES

MAX_COLUMNS = 16_384
_SAMPLED_CHARACTERS = 2**20
_UNCLOSED = r'"[^"]*+(?:""[^"]*+)*+'
_QUOTED = rf' *+{_UNCLOSED}"'
_URL = re.compile(f"(?i) *(?:{REMOTE_SCHEMES})://")
_IMAGE_FILE = re.compile(rf"(?i)[^?]*{IMAGE_SUFFIX_PATTERN} *")
# Image servers take several numbers in these parameters, as in `?resize=640,480`.
_ENDS_IN_NUMBER_LIST = re.compile(r"(?i)(crop|rect|size|fit|box)=[\d.]+(,[\d.]+)+$")


def read_delimited(blocks: Iterator[str], path: Path, encoding: str | None) -> tuple[pl.DataFrame, list[str]]:
    """Return the table in blocks of delimited lines, and notes on what was guessed. `encoding` is for files nearby."""
    start = re.sub(r"\Asep=.\n", "", next(blocks))  # Excel may name the separator in the first line.
    if not (start := start if start.strip() else next(filter(str.strip, blocks), "")):
        raise SourceError(f"{path} is empty.")
    lines = list(islice(filter(str.strip, start[:_SAMPLED_CHARACTERS].split("\n")), SAMPLED_ROWS))
    blocks = chain([start], blocks)
    if spaced := read_spaced_list(blocks, lines, path, encoding):
        return spaced
    csv.field_size_limit(2**31 - 1)  # The default of 128 KiB would refuse a long description.
    separator = _infer_separator(start)
    schema: dict[str, type[pl.String]] = {}
    batches = []
    for text in filter(str.strip, _iter_normalised_rows(blocks, separator, path)):
        quoted = _quote_urls_with_commas(text, lines) if separator == "," and "://" in text else text
        if not schema:
            if (width := max(_count_row_widths(quoted, separator), default=1)) > MAX_COLUMNS:
                raise SourceError(f"{path} has a row of over {MAX_COLUMNS:,} cells, so it isn't a table of photos.")
            schema = {str(index): pl.String for index in range(width)}
        cells = pl.read_csv(
            quoted.encode(), has_header=False, separator=separator, schema=schema, missing_columns="insert"
        )
        batches.append(pl.DataFrame(list(map(share_repeated_text, cells))))
    table, notes = apply_header(concat_contiguous(batches.pop(0) for _ in range(len(batches))), path)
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


def _iter_normalised_rows(blocks: Iterator[str], separator: str, path: Path) -> Iterator[str]:
    """Turn blocks of whole lines into blocks of whole rows with normalised quotes. A quoted cell may span lines."""
    ends = re.escape(separator) + r"\n"
    any_cell = rf"(?>{_QUOTED} *+(?![^{ends}])|(?! *+{_UNCLOSED}\Z)[^{ends}]*+)"
    whole_rows = re.compile(rf"(?:{any_cell}(?:{re.escape(separator)}{any_cell})*+\n)*+")
    pending, lines_before = "", 0
    for block in blocks:
        if pending and '"' not in block:
            pending += block
            continue
        text = pending + block
        end = match.end() if '"' in text and (match := whole_rows.match(text)) else len(text)
        # Only the file's last line lacks a newline, and a small file should be parsed in one piece.
        end = end if text.endswith("\n") else len(text)
        yield _normalise_quotes(text[:end], separator, path, lines_before)
        pending, lines_before = text[end:], lines_before + text.count("\n", 0, end)
    yield _normalise_quotes(pending, separator, path, lines_before)


def _normalise_quotes(text: str, separator: str, path: Path, lines_before: int) -> str:
    """Put quotes around each cell with a stray quote, such as an inch mark, and remove spaces around quoted cells."""
    if '"' not in text:
        return text
    ends = re.escape(separator) + r"\n"
    quoted_cell = rf"{_QUOTED} *+(?![^{ends}])"
    cell_with_quote = rf'[^"{ends}]*+"[^{ends}]*+'

    def normalise(cell: re.Match[str]) -> str:
        if cell[1]:
            return cell[0].strip(" ")
        if cell[0].lstrip().startswith('"') and cell[0].count('"') == 1:
            line = lines_before + text.count("\n", 0, cell.start()) + 1
            raise SourceError(f"{path}, line {line}: the quote that starts {cell[0][:40]!r} doesn't end with its cell.")
        return _quote(cell[0])

    return re.sub(rf"(?<![^{ends}])(?:({quoted_cell})|{cell_with_quote})", normalise, text)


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

"""Reading of numbers as people type them in tables: `1,6`, `12,500 km`, `1 200`, `€1.234,50`."""

import re
from typing import NamedTuple

import polars as pl

from curbside.errors import DatasetError
from curbside.formatting import abbreviate_list
from curbside.names import normalise_case

_MAX_CHARACTERS = 50  # A longer cell is text.
# Each entry lists the spellings of one unit, in lower case.
_CURRENCIES = (
    *("$ usd us$", "€ eur euro euros", "£ gbp", "¥ jpy", "₹ inr rs", "₴ uah грн", "₽ rub руб", "zł pln", "r$ brl"),
    *("chf", "kr", "kč czk", "cad", "aud"),
)
_MEASURES = (
    *("km kms км", "mi mile miles", "l ltr litre litres liter liters л", "cc ccm cm3", "hp bhp", "ps cv ch", "kw"),
    *("kwh", "kg", "t", "lb lbs", "mm", "cm", "m", 'in inch inches "', "km/h kmh kph", "mph", "mpg", "%", "°"),
    *("door doors dr", "seat seats", "year years", "cyl cylinders"),
)
_UNITS = {name: names for names in (*_CURRENCIES, *_MEASURES) for name in names.split()}
_CELL = re.compile(
    r"(?P<sign>[-−+]?)(?P<before>[^\d.,]*?) ?(?P<digits>[.,]?\d(?:[\d.,'’ ]*\d)?(?:e[-+]?\d+)?)(?:[.,]-?)?"
    r"(?P<thousands>k\b)? ?(?P<after>\D*3?)"
)
_OTHER_MARK = {".": ",", ",": "."}
# Thousands may be separated by the other mark, a space or an apostrophe, and in India they are grouped as in 1,25,000.
_NUMBER_BY_DECIMAL_MARK = {
    mark: re.compile(rf"(\d*|[1-9]\d{{0,2}}([{other}'’ ]\d{{2,3}})*[{other}'’ ]\d{{3}})([{mark}]\d+)?(e[-+]?\d+)?")
    for mark, other in _OTHER_MARK.items()
}


class _Number(NamedTuple):
    """The value of a cell under each decimal mark that it can be read with, and its unit."""

    readings: dict[str, float]
    unit: str | None

    @property
    def is_ambiguous(self) -> bool:
        return len(set(self.readings.values())) > 1


def parse_number(text: str) -> float | None:
    """Return the value of a number with no unit that a user typed in an option. `1.500` is 1.5, and `1,500` is None."""
    number = _parse_cell(text)
    if number is None or number.unit or (number.is_ambiguous and "," in text):
        return None
    return next(iter(number.readings.values()))


def parse_numbers(cells: pl.Series, compared_with: float, option: str) -> pl.Expr:
    """Return an expression for the values of a column of text, which are null where a cell isn't a number.

    Raise `DatasetError`, naming the `option`, if the column mixes units or if a cell could be either of two numbers.
    """
    numbers = {cell: number for cell in cells.drop_nulls().unique().sort() if (number := _parse_cell(cell))}
    if len(examples := {number.unit: repr(cell) for cell, number in numbers.items() if number.unit}) > 1:
        raise DatasetError(
            f"{option}: the cells have different units ({abbreviate_list(list(examples.values()), 3)}). "
            "Convert them to one."
        )
    values = {cell: min(number.readings.values()) for cell, number in numbers.items() if not number.is_ambiguous}
    shown_marks = {mark for number in numbers.values() if len(number.readings) == 1 for mark in number.readings}
    # With a currency, or among values that are in the hundreds already, three decimals aren't a plausible reading.
    is_large = any(unit in _CURRENCIES for unit in examples) or abs(compared_with) >= 1000
    is_large = is_large or any(abs(value) >= 100 for value in values.values())
    for cell in sorted(numbers.keys() - values.keys()):
        readings = numbers[cell].readings
        if len(shown_marks) == 1:
            values[cell] = readings[min(shown_marks)]
        elif is_large and not shown_marks:
            values[cell] = max(readings.values(), key=abs)
        elif abs(readings["."]) < abs(readings[","]) and not shown_marks:
            values[cell] = readings["."]
        else:
            raise DatasetError(
                f"{option}: {cell!r} may be {readings['.']:g} or {readings[',']:g}, and the other cells don't settle "
                "it. Save the column without thousands separators, and with a point before the decimals."
            )
    return pl.col(cells.name).replace_strict(values, default=None, return_dtype=pl.Float64)


def _parse_cell(cell: str) -> _Number | None:
    if len(cell) > _MAX_CHARACTERS or not (match := _CELL.fullmatch(normalise_case(cell))):
        return None
    units = {_UNITS.get(name.strip(". ")) for name in match.group("before", "after") if name}
    factor = (-1 if match["sign"] in ("-", "−") else 1) * (1000 if match["thousands"] else 1)
    readings = {
        mark: factor * float(re.sub(f"[{_OTHER_MARK[mark]}'’ ]", "", match["digits"]).replace(",", "."))
        for mark, pattern in _NUMBER_BY_DECIMAL_MARK.items()
        if pattern.fullmatch(match["digits"])
    }
    return _Number(readings, next(iter(units), None)) if readings and None not in units and len(units) <= 1 else None

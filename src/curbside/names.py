"""Decides when two spellings name the same class or field."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable


def normalise_case(name: str) -> str:
    """Normalise case, spacing and Unicode form, so that `BMW`, `bmw` and `BMW ` are equal, as are both `Škoda`s."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def normalise_name(name: str) -> str:
    """Normalise case and keep only letters and digits, so that `Listing ID`, `listing_id` and `listingId` are equal."""
    return re.sub(r"[\W_]+", "", normalise_case(name))


def normalise_value(value: str) -> str:
    """Normalise case and the writing of a number, so that `1` and `1.0` are equal, as are `1,6` and `1.6`.

    Other zeros are kept, because `07` and `7`, or `1.1` and `1.10`, may be different codes.
    """
    if number := re.fullmatch(r"(-?\d+)[.,](\d\d?)", value.strip()):
        return f"{number[1]}.{number[2]}" if int(number[2]) else number[1]
    return normalise_case(value)


def _normalise_number(name: str) -> str:
    """Normalise whole numbers, so that `07`, `7` and `7.0` are equal. Spreadsheets turn these into one another."""
    number = re.fullmatch(r"0*(\d+)(\.0+)?", name.strip())
    return number[1] if number else normalise_case(name)


NAME_NORMALISERS = (str, normalise_case, _normalise_number)


def match_names(
    names: Iterable[str], known: Iterable[str], keys: tuple[Callable[[str], str], ...] = NAME_NORMALISERS
) -> dict[str, str]:
    """Map each name to the known name that it means, leaving out those with no match or several.

    `keys` are normalisers, from the strictest to the loosest. The first that gives a name exactly one match decides.
    """
    names, known = list(names), list(known)
    matches: dict[str, str] = {}
    for key in keys:
        candidates = defaultdict(list)
        for name in known:
            candidates[key(name)].append(name)
        for name in names:
            if name not in matches and len(candidates[key(name)]) == 1:
                matches[name] = candidates[key(name)][0]
    return matches


def match_field(name: str, fields: Iterable[str]) -> str | None:
    """Return the one field that `name` means, ignoring case and punctuation if need be, or None."""
    return match_names([name], fields, (str, normalise_case, normalise_name)).get(name)


def natural_sort_key(name: str) -> list[tuple[int, int | str]]:
    """Return a sort key that ignores case and compares digits as numbers, so that `2` comes before `10`."""
    runs = re.findall(r"[0-9]+|[^0-9]+", normalise_case(name))
    return [(0, int(run)) if run.isascii() and run.isdigit() else (1, run) for run in runs] + [(2, name)]

"""When two spellings name the same class or field."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable


def normalise_case(name: str) -> str:
    """The same for `BMW`, `bmw` and `BMW `, and for both Unicode spellings of `Škoda`."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def normalise_name(name: str) -> str:
    """The same for `Listing ID`, `listing_id` and `listingId`."""
    return re.sub(r"[\W_]+", "", normalise_case(name))


def _unpadded(name: str) -> str:
    """The same for `07`, `7` and `7.0`, which is what spreadsheets make of one another."""
    number = re.fullmatch(r"0*(\d+)(\.0+)?", name.strip())
    return number[1] if number else normalise_case(name)


NAME_NORMALISERS = (str, normalise_case, _unpadded)


def match_names(
    names: Iterable[str], known: Iterable[str], keys: tuple[Callable[[str], str], ...] = NAME_NORMALISERS
) -> dict[str, str]:
    """Map each name to the known name that it means, leaving out those with no match or several."""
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
    return match_names([name], fields, (str, normalise_case, normalise_name)).get(name)


def natural_sort_key(name: str) -> list[tuple[int, int | str]]:
    """A sort key under which `2` comes before `10`."""
    parts = re.findall(r"[0-9]+|[^0-9]+", normalise_case(name))
    return [(0, int(part)) if part.isascii() and part.isdigit() else (1, part) for part in parts] + [(2, name)]

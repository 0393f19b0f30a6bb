"""Infers from class names which class a photo belongs to once it is mirrored."""

import re
from collections.abc import Sequence

from curbside.formatting import abbreviate_list, pluralise
from curbside.names import normalise_case, normalise_name

# Mirroring turns each of these words into its partner. They also count inside longer words, as in `leftside`.
_OPPOSITES = {"left": "right", "links": "rechts", "linke": "rechte", "gauche": "droite", "izquierd": "derech"}
_OPPOSITES |= {second: first for first, second in _OPPOSITES.items()}
_OPPOSITE_WORD = re.compile(rf"(?<![bw])({'|'.join(_OPPOSITES)})")  # The lookbehind rules out `bright` and `Wright`.
# These words name a side or a direction, but have no certain partner.
_SIDED_WORD = re.compile(
    r"driver|passenger|near ?side|off ?side|clockwise|droit|sinistr|destr[ao]|esquerd|direit|левы|права|правы|лів|слева"
    r"|左|右|\b([lr]h[ds]?|[no] s|[no]s[fr])\b"
)
# `L` and `R` are also parts of model names, so they count only where two classes differ by them alone.
_SIDE_LETTER = re.compile(r"\b([fr]?[lr]|l[fr]|rf)\b")
# Under a label with such a word in its name, any class may be a side, however it is spelled or numbered.
_DIRECTION_LABEL = re.compile(r"\b(side|view|angle|direction|orientation|pose|heading|azimuth|yaw|steer|turn|facing)")
_SYMMETRIC = {"front", "rear", "back", "side", "top", "interior", "other", "unusable", "straight", "centre", "center"}


def mirror_map_from_names(names: Sequence[str], label: str) -> list[int]:
    """Return, for each class, the index of its mirror image's class, or -1 where the name leaves that in doubt.

    `label` is the name of the field that holds the classes, which may itself show that they are directions.
    """
    texts = list(map(_to_words, names))
    index = {normalise_name(text): position for position, text in enumerate(texts)}
    without_letters = [_SIDE_LETTER.sub("?", text) for text in texts]
    are_directions = bool(_DIRECTION_LABEL.search(_to_words(label))) or _are_angles(texts)

    def mirrored_class(position: int, text: str) -> int:
        if _OPPOSITE_WORD.search(text):
            return index.get(normalise_name(_OPPOSITE_WORD.sub(lambda word: _OPPOSITES[word[0]], text)), -1)
        masked = without_letters[position]
        if _SIDED_WORD.search(text) or ("?" in masked and without_letters.count(masked) > 1):
            return -1
        return -1 if are_directions and not set(text.split()) <= _SYMMETRIC else position

    return [mirrored_class(position, text) for position, text in enumerate(texts)]


def describe_mirror_map(classes: Sequence[str], mirrored: Sequence[int]) -> str | None:
    """Describe a mirror map in a sentence or two. Return None if it keeps every class or mirrors none."""
    swaps = [f"{classes[first]} with {classes[second]}" for first, second in enumerate(mirrored) if first < second]
    kept = sum(first == second for first, second in enumerate(mirrored))
    unmirrored = [name for name, partner in zip(classes, mirrored, strict=True) if partner < 0]
    if kept == len(classes) or len(unmirrored) == len(classes):
        return None
    swapping = f" and swaps {abbreviate_list(swaps, 4)}" if swaps else ""
    sentence = f"Mirroring keeps {pluralise(kept, 'class')}{swapping}."
    return f"{sentence} Not mirrored: {abbreviate_list(unmirrored, 4)}." if unmirrored else sentence


def _to_words(name: str) -> str:
    """Return the words of a name such as `FrontL`, `front_l` or `Front-L`, in lower case and separated by spaces."""
    return " ".join(re.split(r"[\W_]+", normalise_case(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))).strip()


def _are_angles(texts: Sequence[str]) -> bool:
    """Return whether every class name starts with a multiple of 15 degrees, such as 0, 45 and 90."""
    numbers = [re.fullmatch(r"(\d+)( ?deg\w*)?( .*)?", text) for text in texts]
    return all(number and int(number[1]) % 15 == 0 and int(number[1]) <= 360 for number in numbers)

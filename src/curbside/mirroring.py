"""What a mirror image does to a class, as far as its name tells."""

import re
from collections.abc import Sequence

from curbside.names import bare, folded

# Mirroring turns each of these words into its partner. They are matched inside longer words too, as in `leftside`.
_OPPOSITES = {"left": "right", "links": "rechts", "linke": "rechte", "gauche": "droite", "izquierd": "derech"}
_OPPOSITES |= {second: first for first, second in _OPPOSITES.items()}
_OPPOSITE_WORD = re.compile("|".join(_OPPOSITES))
# These words name a side or a direction, but have no certain partner.
_SIDED_WORD = re.compile(
    r"driver|passenger|nearside|offside|clockwise|droit|sinistr|destr[ao]|esquerd|direit|левы|права|правы|лів|слева|左|右"
    r"|\b([lr]hd?|[lr]hs)\b"
)
# `L` and `R` are also parts of model names, so they count only where two classes differ by them alone.
_SIDE_LETTER = re.compile(r"\b([fr]?[lr]|l[fr]|rf)\b")
# Under a label with such a name, any class may be a side, however it is spelled or numbered.
_DIRECTION_LABEL = re.compile(r"side|view|angle|direction|orientation|pose|heading|azimuth|yaw|steer|turn|facing|lane")
_SYMMETRIC = {"front", "rear", "back", "side", "top", "interior", "other", "unusable", "straight", "centre", "center"}


def mirror_map_from_names(names: Sequence[str], label: str) -> list[int]:
    """For each class, the index of its mirror image's class, or -1 where the name leaves that in doubt."""
    words = [" ".join(re.split(r"[\W_]+", folded(name))) for name in names]
    index = {bare(text): position for position, text in enumerate(words)}
    without_letters = [_SIDE_LETTER.sub("?", text) for text in words]

    def mirrored(position: int, text: str) -> int:
        if _OPPOSITE_WORD.search(text):
            return index.get(bare(_OPPOSITE_WORD.sub(lambda word: _OPPOSITES[word[0]], text)), -1)
        if _SIDED_WORD.search(text) or (
            "?" in without_letters[position] and without_letters.count(without_letters[position]) > 1
        ):
            return -1
        return -1 if _DIRECTION_LABEL.search(bare(label)) and not set(text.split()) <= _SYMMETRIC else position

    return [mirrored(position, text) for position, text in enumerate(words)]

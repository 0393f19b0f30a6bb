"""The layout of a confusion matrix: a drawing for a desktop, a compact one for a phone, and its rows in words."""

from collections.abc import Sequence
from dataclasses import dataclass

from curbside.metrics import Scores

_DESKTOP_GRID, _PHONE_WIDTH = 820, 318  # pixels; the second is what a section leaves of a 360-pixel screen
_MOST_NAMED, _LONGEST_NAME = 60, 30
_TITLE_MARGIN, _FONT, _LETTER_WIDTH = 26, 13, 0.62  # The last is a share of the font's size.
_SMALLEST_FONT = 9
_MISTAKES_LISTED = 5


@dataclass(frozen=True)
class Drawing:
    """The geometry of one drawing, in pixels."""

    margin: float
    step: float
    edge: float
    font: float
    labels: dict[int, str]  # for the classes that the axes name or number
    is_numbered: bool

    def count_font(self, photos: int) -> float | None:
        """Return the size at which a count fits its cell, or None if that is too small to read."""
        size = min(self.step * 1.5 / max(len(str(photos)), 2), 14)
        return round(size, 1) if size >= _SMALLEST_FONT else None


@dataclass(frozen=True)
class Row:
    name: str
    photos: int
    matched: int
    mistakes: list[tuple[str, int]]  # the commonest other answers, with their counts

    @property
    def unlisted(self) -> int:
        return self.photos - self.matched - sum(photos for _, photos in self.mistakes)


@dataclass(frozen=True)
class Matrix:
    desktop: Drawing
    phone: Drawing | None  # None if the desktop's drawing fits a phone
    rows: list[Row]


def lay_out_matrix(scores: Scores, names: Sequence[str]) -> Matrix:
    size = len(names)
    desktop = _named_drawing(names) if size <= _MOST_NAMED else _numbered_drawing(size, _DESKTOP_GRID, _FONT)
    phone = _numbered_drawing(size, _PHONE_WIDTH, 11) if desktop.edge > _PHONE_WIDTH else None
    return Matrix(desktop, phone, _rows(scores, names))


def _named_drawing(names: Sequence[str]) -> Drawing:
    step = min(_DESKTOP_GRID / len(names), 80 if len(names) <= 5 else 40)
    font = min(0.75 * step, _FONT)
    labels = dict(enumerate(map(_shortened, names)))
    margin = _TITLE_MARGIN + max(map(len, labels.values())) * font * _LETTER_WIDTH
    return Drawing(margin, step, margin + len(names) * step, font, labels, is_numbered=False)


def _numbered_drawing(size: int, width: float, font: float) -> Drawing:
    margin = _TITLE_MARGIN + len(str(size)) * font * _LETTER_WIDTH
    step = (width - margin) / size
    every = next((gap for gap in (1, 2, 5, 10, 20, 50, 100, 200, 500) if gap * step >= 1.4 * font), size)
    labels = {number - 1: str(number) for number in range(every, size + 1, every)}
    return Drawing(margin, step, width, font, labels, is_numbered=True)


def _shortened(name: str) -> str:
    """Cut a long name in the middle, because the names of related classes often differ only at their ends."""
    half = _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[:half]}…{name[1 - half :]}"


def _rows(scores: Scores, names: Sequence[str]) -> list[Row]:
    answers: list[dict[int, int]] = [{} for _ in names]
    for label, answer, photos in sorted(scores.confusion, key=lambda cell: -cell[2]):
        answers[label][answer] = photos
    return [
        Row(
            names[label],
            sum(counts.values()),
            counts.get(label, 0),
            [(names[answer], photos) for answer, photos in counts.items() if answer != label][:_MISTAKES_LISTED],
        )
        for label, counts in enumerate(answers)
    ]

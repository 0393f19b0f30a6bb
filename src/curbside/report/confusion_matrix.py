"""Lays out a confusion matrix for `confusion_matrix.html`: a desktop grid, a phone grid, and each row in words."""

from collections.abc import Sequence
from dataclasses import dataclass

from curbside.metrics import Scores

# These sizes are in pixels. The phone's width is what a section leaves of a 360-pixel screen.
_DESKTOP_WIDTH, _PHONE_WIDTH, _TITLE_MARGIN = 820, 318, 26
_DESKTOP_FONT_SIZE, _PHONE_FONT_SIZE, _MIN_FONT_SIZE = 13, 11, 9
_CHARACTER_WIDTH = 0.62  # This is a share of the font size.
_MAX_NAMED_CLASSES, _MAX_NAME_LENGTH = 60, 30
_MAX_MISTAKES_LISTED = 5


@dataclass(frozen=True)
class Grid:
    """The geometry of one square drawing of the matrix, in pixels. `side` includes the `margin` for the labels."""

    margin: float
    cell_size: float
    side: float
    font_size: float
    labels: dict[int, str]  # The keys are the indices of the classes that the axes name or number.
    is_numbered: bool

    def count_font_size(self, count: int) -> float | None:
        """Return the font size at which a count fits its cell, or None if that is too small to read."""
        size = min(self.cell_size * 1.5 / max(len(str(count)), 2), 14)
        return round(size, 1) if size >= _MIN_FONT_SIZE else None


@dataclass(frozen=True)
class RowSummary:
    """One class's row: its photos, those predicted correctly, and the commonest wrong predictions with their counts."""

    name: str
    total: int
    correct: int
    mistakes: list[tuple[str, int]]

    @property
    def other_mistakes(self) -> int:
        """The number of wrong predictions that `mistakes` doesn't list."""
        return self.total - self.correct - sum(count for _, count in self.mistakes)


@dataclass(frozen=True)
class MatrixLayout:
    """What the template draws. `phone` is None if the desktop grid fits a phone too."""

    desktop: Grid
    phone: Grid | None
    rows: list[RowSummary]


def lay_out_matrix(scores: Scores, names: Sequence[str]) -> MatrixLayout:
    """Lay out the confusion matrix of `scores`. The axes have class names where those fit, and otherwise numbers."""
    if len(names) <= _MAX_NAMED_CLASSES:
        desktop = _named_grid(names)
    else:
        desktop = _numbered_grid(len(names), _DESKTOP_WIDTH, _DESKTOP_FONT_SIZE)
    phone = _numbered_grid(len(names), _PHONE_WIDTH, _PHONE_FONT_SIZE) if desktop.side > _PHONE_WIDTH else None
    return MatrixLayout(desktop, phone, _summarise_rows(scores, names))


def _named_grid(names: Sequence[str]) -> Grid:
    cell_size = min(_DESKTOP_WIDTH / len(names), 80 if len(names) <= 5 else 40)
    font_size = min(0.75 * cell_size, _DESKTOP_FONT_SIZE)
    labels = dict(enumerate(map(_shorten, names)))
    margin = _TITLE_MARGIN + max(map(len, labels.values())) * font_size * _CHARACTER_WIDTH
    return Grid(margin, cell_size, margin + len(names) * cell_size, font_size, labels, is_numbered=False)


def _numbered_grid(class_count: int, side: float, font_size: float) -> Grid:
    """Return a grid whose axes number the classes from 1, at the smallest round step at which the numbers fit."""
    margin = _TITLE_MARGIN + len(str(class_count)) * font_size * _CHARACTER_WIDTH
    cell_size = (side - margin) / class_count
    round_steps = (1, 2, 5, 10, 20, 50, 100, 200, 500)
    step = next((step for step in round_steps if step * cell_size >= 1.4 * font_size), class_count)
    labels = {number - 1: str(number) for number in range(step, class_count + 1, step)}
    return Grid(margin, cell_size, side, font_size, labels, is_numbered=True)


def _shorten(name: str) -> str:
    """Cut a long name in the middle, because the names of related classes often differ only at their ends."""
    kept = _MAX_NAME_LENGTH // 2
    return name if len(name) <= _MAX_NAME_LENGTH else f"{name[:kept]}…{name[1 - kept :]}"


def _summarise_rows(scores: Scores, names: Sequence[str]) -> list[RowSummary]:
    counts_by_label: list[dict[int, int]] = [{} for _ in names]
    for label, prediction, count in sorted(scores.confusion, key=lambda cell: -cell[2]):
        counts_by_label[label][prediction] = count
    rows = []
    for label, counts in enumerate(counts_by_label):
        mistakes = [(names[prediction], count) for prediction, count in counts.items() if prediction != label]
        total, correct = sum(counts.values()), counts.get(label, 0)
        rows.append(RowSummary(names[label], total, correct, mistakes[:_MAX_MISTAKES_LISTED]))
    return rows

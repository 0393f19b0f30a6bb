"""Draws the reports' plots with Matplotlib. Each public function returns SVG as a data URL."""

import io
import warnings
from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, PercentFormatter, StrMethodFormatter

from curbside.formatting import abbreviate_list
from curbside.metrics import Score
from curbside.models.training_record import CurvePoint
from curbside.report.templating import data_url

Line = tuple[Sequence[float], Sequence[float]]  # A line is its x values and its y values.

_COLOURS = ("#2f6fb0", "#d98324", "#2c8c6b", "#c43d3d", "#7a5cb0", "#5b6675")
_GREY = "#b9c2cd"
_MAX_MARKED_POINTS = 40
# These sizes are in typographic points.
_FONT_SIZE, _CHARACTER_WIDTH, _LABEL_OFFSET = 9, 5.5, 5


def plot_lines(title: str, x_label: str, lines: Mapping[str, Line], y_range: Sequence[float] = ()) -> str:
    """Plot named lines of shares, from 0 to 1, against whole numbers. The y axis covers at least `y_range`."""
    axes = _create_axes(title, x_label)
    if y_range:
        axes.update_datalim([(0, y) for y in y_range], updatex=False)
    _draw_lines(axes, lines)
    _format_y_as_percent(axes)
    return _export_svg(axes)


def plot_shares(title: str, x_label: str, line: Line, diagonal: bool = False) -> str:
    """Plot one share against another, both in percent. `diagonal` adds a dashed line where the two are equal."""
    axes = _create_axes(title, x_label)
    if diagonal:
        axes.plot([0, 1], [0, 1], color=_GREY, linestyle="--")
    _draw_lines(axes, {title: line})
    axes.locator_params("x", integer=False, nbins=5)
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    _format_y_as_percent(axes)
    return _export_svg(axes)


def plot_learning_curves(curve: Sequence[CurvePoint], measure: str, step_name: str) -> list[str]:
    """Return two plots against the training step: the score, which is titled `measure`, and the loss."""

    def lines(metric: str) -> dict[str, Line]:
        steps = [point.step for point in curve]
        splits = ("train",) if curve[0].validation_loss is None else ("train", "validation")
        return {split: (steps, [getattr(point, f"{split}_{metric}") for point in curve]) for split in splits}

    loss_axes = _create_axes("Loss", step_name)
    _draw_lines(loss_axes, lines("loss"))
    loss_axes.set_ylim(bottom=0)
    return [plot_lines(measure.capitalize(), step_name, lines("accuracy")), _export_svg(loss_axes)]


def plot_ensemble_sizes(title: str, scores: Sequence[Score]) -> str:
    """Plot the scores of ensembles of one network, two networks and so on, with their intervals."""
    axes = _create_axes(title, "networks")
    _draw_scores(axes, range(1, len(scores) + 1), scores, "o-")
    return _export_svg(axes)


def plot_score_against_cost(title: str, x_label: str, costs: Sequence[float], scores: Sequence[Score]) -> str:
    """Plot each model's score and interval against its cost on a logarithmic axis. The points are numbered from 1."""
    axes = _create_axes(title, x_label)
    _draw_scores(axes, costs, scores, "o")
    axes.set_xscale("log")
    # These margins always include two ticks, and a wide range has fewer ticks so that their labels don't collide.
    axes.set_xlim(min(costs) / 2.3, max(costs) * 2.3)
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if max(costs) < 10 * min(costs) else (1,), numticks=6))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    _number_points(axes, [(cost, score.value) for cost, score in zip(costs, scores, strict=True)])
    return _export_svg(axes)


def _number_points(axes: Axes, points: Sequence[tuple[float, float]]) -> None:
    """Label the points 1, 2, 3 and so on. Points whose labels would overlap share one label, such as "1, 3"."""
    positions = axes.transData.transform(points)
    labels: dict[int, list[str]] = {}  # Each key is the index of the leftmost point that the label stands for.

    def text(owner: int) -> str:
        return abbreviate_list(labels[owner], 4)

    def is_covered(index: int, owner: int) -> bool:
        across, up = positions[index] - positions[owner]
        return bool(abs(up) < _FONT_SIZE and across < 2 * _LABEL_OFFSET + _CHARACTER_WIDTH * len(text(owner)))

    for index in positions[:, 0].argsort(kind="stable").tolist():
        owner = next((owner for owner in labels if is_covered(index, owner)), index)
        labels.setdefault(owner, []).append(str(index + 1))
    for owner in labels:
        spare_width = axes.figure.bbox.width - positions[owner, 0] - _CHARACTER_WIDTH * len(text(owner))
        offset = min(_LABEL_OFFSET, spare_width), _LABEL_OFFSET
        axes.annotate(text(owner), points[owner], offset, textcoords="offset points", fontsize=_FONT_SIZE)


def _create_axes(title: str, x_label: str) -> Axes:
    # At this size the text is still about 10 pixels high when a phone scales the plot to its width. At 72 dpi, one
    # display unit is one typographic point.
    axes = Figure(figsize=(4.2, 2.8), dpi=72).add_axes((0.16, 0.17, 0.8, 0.72))
    axes.set_title(title, loc="left", fontsize=11, fontweight="bold", parse_math=False)
    axes.set_xlabel(x_label)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", color="#e6e8eb")
    axes.set_prop_cycle(color=_COLOURS)
    return axes


def _draw_lines(axes: Axes, lines: Mapping[str, Line]) -> None:
    for name, (x, y) in lines.items():
        axes.plot(x, y, label=name, marker="o" if len(x) <= _MAX_MARKED_POINTS else None, markersize=3)
    if len(lines) > 1:
        axes.legend(frameon=False, fontsize=_FONT_SIZE)


def _draw_scores(axes: Axes, x: Sequence[float], scores: Sequence[Score], style: str) -> None:
    """Draw scores with their intervals as error bars. `style` is a Matplotlib format string."""
    errors = [[score.value - score.low for score in scores], [score.high - score.value for score in scores]]
    axes.errorbar(x, [score.value for score in scores], errors, fmt=style, ecolor=_GREY)
    _format_y_as_percent(axes)


def _format_y_as_percent(axes: Axes) -> None:
    """Label the y axis in percent, and limit it to 0% to 100%, with a little room for a line that runs along 100%."""
    low, high = axes.get_ylim()
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    low = min(low, min(high, 1) - 0.01)  # The ticks of a narrower range would need more digits than fit.
    axes.set_ylim(max(low, 0), high if high <= 1 else 1 + (1 - low) / 50)


def _export_svg(axes: Axes) -> str:
    svg = io.BytesIO()
    assert isinstance(axes.figure, Figure)
    with warnings.catch_warnings(action="ignore"):  # Matplotlib warns of each letter that its font lacks.
        axes.figure.savefig(svg, format="svg", metadata={"Creator": None, "Date": None})
    return data_url(svg.getvalue(), "image/svg+xml")

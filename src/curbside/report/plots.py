"""The plots, each as a data URL."""

import io
import warnings
from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, PercentFormatter, StrMethodFormatter

from curbside.metrics import Score
from curbside.models.training_record import CurvePoint
from curbside.report.templating import data_url

Line = tuple[Sequence[float], Sequence[float]]

_COLOURS = ("#2f6fb0", "#d98324", "#2c8c6b", "#c43d3d", "#7a5cb0", "#5b6675")


def learning_curve(curve: Sequence[CurvePoint], measure: str, title: str, step_name: str) -> str:
    """The curves of `accuracy` or `loss`."""
    sides = {side: [getattr(point, f"{side}_{measure}") for point in curve] for side in ("train", "validation")}
    drawn = {side: ([point.step for point in curve], values) for side, values in sides.items() if values[0] is not None}
    return lines(title.capitalize(), step_name, drawn, shares="y" if measure == "accuracy" else "")


def lines(
    title: str,
    across: str,
    drawn: Mapping[str, Line],
    shares: str = "y",
    guide: Line | None = None,
    y_span: tuple[float, float] | None = None,
) -> str:
    """Plot named lines. `shares` names the axes that run in percent, and the y axis covers at least `y_span`."""
    axes = _axes(title, across)
    if y_span:
        axes.update_datalim([(0, y) for y in y_span], updatex=False)
    if guide:
        axes.plot(*guide, color="#b9c2cd", linestyle="--")
    for at, (name, line) in enumerate(drawn.items()):
        marker = "o" if len(line[0]) <= 40 else None
        axes.plot(*line, color=_COLOURS[at % len(_COLOURS)], label=name, marker=marker, markersize=3)
    if "x" in shares:
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    else:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if "y" in shares:
        _in_percent(axes)
    else:
        axes.set_ylim(bottom=0)
    if len(drawn) > 1:
        axes.legend(frameon=False, fontsize=9)
    return _address(axes)


def scores(title: str, across: str, places: Sequence[float], found: Sequence[Score], names: Sequence[str] = ()) -> str:
    """Scores with their intervals: joined in a line or, if they have names, as points on a logarithmic scale."""
    axes = _axes(title, across)
    reach = [[score.value - score.low for score in found], [score.high - score.value for score in found]]
    axes.errorbar(
        places, [score.value for score in found], reach, fmt="o" if names else "o-", color=_COLOURS[0], ecolor="#b9c2cd"
    )
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    if names:
        axes.set_xscale("log")
        axes.set_xlim(min(places) / 1.6, max(places) * 1.6)
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
        axes.xaxis.set_minor_formatter(NullFormatter())
    for name, place, score in zip(names, places, found, strict=False):
        axes.annotate(name, (place, score.value), (5, 3), textcoords="offset points", fontsize=9, parse_math=False)
    _in_percent(axes)
    return _address(axes)


def _axes(title: str, across: str) -> Axes:
    # At this size the text is still about 10 pixels high when a phone scales the plot to its width.
    axes = Figure(figsize=(4.2, 2.8)).add_axes((0.16, 0.17, 0.8, 0.72))
    axes.set_title(title, loc="left", fontsize=11, fontweight="bold", parse_math=False)
    axes.set_xlabel(across)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", color="#e6e8eb")
    return axes


def _in_percent(axes: Axes) -> None:
    low, high = axes.get_ylim()
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    low = min(low, min(high, 1) - 0.01)  # a narrower range would need more digits than fit
    axes.set_ylim(max(low, 0), min(high, 1) + (high > 1) * (1 - low) / 50)


def _address(axes: Axes) -> str:
    drawing = io.BytesIO()
    assert isinstance(axes.figure, Figure)
    with warnings.catch_warnings(action="ignore"):  # of letters that the font lacks
        axes.figure.savefig(drawing, format="svg", metadata={"Creator": None, "Date": None})
    return data_url(drawing.getvalue(), "image/svg+xml")

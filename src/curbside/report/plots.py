"""The learning curves."""

import base64
import io
from collections.abc import Sequence

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from curbside.training.result import Point

_COLOURS = {"train": "#2f6fb0", "validation": "#d98324"}


def learning_curve(curve: Sequence[Point], measure: str, step_name: str) -> str:
    """The curves of `accuracy` or `loss`, as a data URL."""
    figure = Figure(figsize=(5.2, 3))
    axes = figure.add_axes((0.13, 0.16, 0.85, 0.73))
    for side, colour in _COLOURS.items():
        values = [getattr(point, f"{side}_{measure}") for point in curve]
        if values[0] is not None:
            axes.plot([point.step for point in curve], values, color=colour, label=side, marker="o", markersize=3)
    axes.set_title(measure.capitalize(), loc="left", fontsize=11, fontweight="bold")
    axes.set_xlabel(step_name)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if measure == "accuracy":
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.set_ylim(top=min(axes.get_ylim()[1], 1.003))
    else:
        axes.set_ylim(bottom=0)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", color="#e6e8eb")
    axes.legend(frameon=False)
    drawing = io.BytesIO()
    figure.savefig(drawing, format="svg", metadata={"Creator": None, "Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(drawing.getvalue()).decode()

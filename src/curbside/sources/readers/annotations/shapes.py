"""Conversion of polygons and rotated rectangles to the upright boxes that enclose them."""

import math
from collections.abc import Sequence

from curbside.sources.readers.annotations.base import Box


def enclosing_box(coordinates: Sequence[float]) -> Box:
    """Return the box around points that are given as x, y, x, y and so on."""
    xs, ys = coordinates[::2], coordinates[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def rotated_box(box: Box, degrees: float, pivot: tuple[float, float] | None = None) -> Box:
    """Return the box around a rectangle that is turned clockwise about a pivot, which by default is its centre."""
    if not degrees:
        return box
    x1, y1, x2, y2 = box
    pivot_x, pivot_y = pivot or ((x1 + x2) / 2, (y1 + y2) / 2)
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    corners = [(x - pivot_x, y - pivot_y) for x in (x1, x2) for y in (y1, y2)]
    return enclosing_box(
        [edge for x, y in corners for edge in (pivot_x + x * cos - y * sin, pivot_y + x * sin + y * cos)]
    )

"""Reads the data back out of a matplotlib figure, in the shape of E2B's `chart`."""

import warnings

from .bars import read_bars
from .boxes import read_boxes
from .pie import read_pie
from .plot import Plot
from .points import read_lines, read_scatter

# The first that finds anything names the chart. Boxes and error bars are made of lines, and a
# line among scattered points is usually a fit.
READERS = {
    "pie": read_pie,
    "box_and_whisker": read_boxes,
    "bar": read_bars,
    "scatter": read_scatter,
    "line": read_lines,
}


def describe_figure(figure):
    # What a library says to this code, such as of a deprecation, is not about the user's.
    with warnings.catch_warnings(action="ignore"):
        charts = [describe_plot(axes) for axes in figure.axes if shows_data(axes)]
    title = figure.get_suptitle() or None
    if len(charts) > 1:
        return {"type": "superchart", "title": title, "elements": charts}
    return {**charts[0], "title": charts[0]["title"] or title} if charts else None


def shows_data(axes):
    """False for a color bar, and for the spare cells of a grid."""
    return axes.get_visible() and axes.has_data() and not hasattr(axes, "_colorbar")


def describe_plot(axes):
    title = axes.get_title() or axes.get_title("left") or axes.get_title("right") or None
    if axes.name == "rectilinear":
        plot = Plot(axes)
        for kind, read in READERS.items():
            if chart := read(plot):
                return {"type": kind, "title": title, **chart}
    return {"type": "unknown", "title": title, "elements": []}

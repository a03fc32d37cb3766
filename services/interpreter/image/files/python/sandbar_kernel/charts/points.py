"""Line charts and scatter plots."""

import numpy
from matplotlib.collections import PatchCollection, PathCollection, PolyCollection
from matplotlib.colors import to_hex
from matplotlib.container import ErrorbarContainer, StemContainer

from .. import pandas_index
from ..values import MAX_VALUES, TooManyValues
from .plot import color_of, label_of


def describe_series(plot, noun, series):
    """`series` has a name, or None, and the coordinates of each."""
    if not series:
        return None
    if sum(points.size for _, points in series) > MAX_VALUES:
        raise TooManyValues
    x, y = plot.x, plot.y
    for column, axis in enumerate((x, y)):
        if axis.names:
            axis.notice_categories(at for _, points in series for at in points[:, column].tolist())
    elements = [
        {
            "label": name or f"{noun} {i}",
            "points": [[x.value(a), y.value(b)] for a, b in points.tolist()],
        }
        for i, (name, points) in enumerate(series)
    ]
    return {"elements": elements, **plot.captions(), **x.graduation("x"), **y.graduation("y")}


def has_collection(plot, kind):
    return any(isinstance(each, kind) for each in plot.axes.collections)


def read_lines(plot):
    # The label of error bars and stems is on their container, with the lines that are not data.
    names, extras = {}, set()
    for each in plot.axes.containers:
        if isinstance(each, ErrorbarContainer):
            names[each.lines[0]] = label_of(each)
            extras.update(each.lines[1])
        elif isinstance(each, StemContainer):
            names[each.markerline] = label_of(each)
            extras.add(each.baseline)
    lines = [line for line in plot.lines if line not in extras and len(line.get_xydata())]
    lines = [line for line in lines if label_of(line) or not is_interval(line)] or lines

    if not any(numpy.isfinite(line.get_xydata()).all(axis=1).any() for line in lines):
        return None

    # The short lines in a violin or a letter-value plot mark its quartiles.
    is_marks = all(is_mark(line) and not label_of(line) for line in lines)
    if is_marks and has_collection(plot, (PolyCollection, PatchCollection)):
        return None
    # pandas labels an area by its fill.
    if pandas_index.indexes_on([plot.axes.xaxis]):
        fills = {color_of(each): label_of(each) for each in plot.axes.collections}
        names = {line: fills.get(color_of(line)) for line in lines if not label_of(line)} | names
    labels = [names.get(line) or label_of(line) or plot.name_in_legend(line) for line in lines]
    points = unstack(plot.axes, [line.get_xydata() for line in lines])
    return describe_series(plot, "Line", list(zip(labels, points)))


def is_mark(line):
    """Whether it is a dot, or a stroke along one of the axes."""
    points = line.get_xydata()
    return len(points) <= 2 and (points[0] == points[-1]).any()


def is_interval(line):
    """Whether it is an error bar as seaborn draws them: upright, and perhaps with two caps."""
    points = line.get_xydata()
    if len(points) == 8 and numpy.isnan(points[[2, 5]]).any(axis=1).all():
        points = points[3:5]
    return len(points) == 2 and points[0, 0] == points[1, 0]


def unstack(axes, series):
    """pandas draws a stacked line or area at the running total, and notes the last on the axes."""
    for total in getattr(axes, "_stacker_pos_prior", {}).values():
        for last, points in enumerate(series):
            if numpy.array_equal(points[:, 1], total):
                stack = numpy.array(series[: last + 1])
                if (stack[:, :, 1] >= 0).all():
                    stack[:, :, 1] = numpy.diff(stack[:, :, 1], axis=0, prepend=0).round(12)
                    return [*stack, *series[last + 1 :]]
    return series


def read_scatter(plot):
    groups = [each for each in plot.axes.collections if isinstance(each, PathCollection)]
    series = [each for group in groups for each in split_by_color(plot, group) if len(each[1])]
    if has_collection(plot, PatchCollection) or only_mark_lines(plot, series):
        return None
    # seaborn spreads a category's points out.
    for column, axis in enumerate((plot.x, plot.y)):
        if axis.scale == "categorical":
            for _, points in series:
                points[:, column] = points[:, column].round()
    return describe_series(plot, "Group", series)


def split_by_color(plot, group):
    """seaborn draws all hues as one collection, so only the legend tells them apart."""
    points = numpy.ma.filled(group.get_offsets().astype(float), numpy.nan)
    colors = group.get_facecolor()
    if plot.legend and len(colors) == len(points) > 1:
        distinct, color_of_point = numpy.unique(colors, axis=0, return_inverse=True)
        names = [plot.name_of_color(to_hex(color)) for color in distinct[: len(plot.legend) + 1]]
        if all(names) and len(names) == len(distinct) > 1:
            in_order = dict.fromkeys(color_of_point.tolist())
            return [(names[i], points[color_of_point == i]) for i in in_order]
        if len(distinct) > 1:
            return [(label_of(group), points)]
    return [(label_of(group) or plot.name_in_legend(group), points)]


def only_mark_lines(plot, series):
    """Whether every point is one of a line's, as when a peak is highlighted."""
    if not series or not plot.lines:
        return False

    def as_complex(arrays):
        return numpy.concatenate(arrays) @ [1, 1j]

    on_lines = as_complex([line.get_xydata() for line in plot.lines])
    return numpy.isin(as_complex([points for _, points in series]), on_lines).all()

"""Bar charts and histograms."""

import numpy
from matplotlib.container import BarContainer

from ..values import plain
from .plot import label_of


def read_bars(plot):
    groups = [each for each in plot.axes.containers if isinstance(each, BarContainer) and each]
    if not groups:
        return None
    horizontal = groups[0].orientation == "horizontal"
    across = plot.y if horizontal else plot.x
    centers = [numpy.array([center_of(bar, horizontal) for bar in each]) for each in groups]
    if stand_side_by_side(centers):
        centers = [numpy.mean(centers, axis=0)] * len(groups)

    elements = []
    for i, (group, positions) in enumerate(zip(groups, centers)):
        name = label_of(group) or name_of_bars(plot, group) or f"Group {i}"
        for label, value in zip(across.labels_at(positions.tolist()), group.datavalues):
            elements.append({"label": label, "group": name, "value": plain(float(value))})
    return {"elements": elements, **plot.captions(horizontal)}


def center_of(bar, horizontal):
    """`get_center` has no answer for a bar whose value is missing."""
    return bar.get_y() + bar.get_height() / 2 if horizontal else bar.get_x() + bar.get_width() / 2


def name_of_bars(plot, group):
    """The name that a group's bars have in common, if any. A histogram labels only its first."""
    names = set(filter(None, map(label_of, group)))
    if not names and plot.legend:
        names = {plot.name_in_legend(bar) for bar in group}
    return names.pop() if len(names) == 1 else None


def stand_side_by_side(centers):
    """Whether the groups are the same positions, each shifted by less than the step between them."""
    if len({len(each) for each in centers}) > 1 or len(centers[0]) < 2:
        return False
    shifts = numpy.array(centers) - centers[0]
    step = numpy.abs(numpy.diff(centers[0])).min()
    return numpy.allclose(shifts, shifts[:, :1]) and numpy.ptp(shifts) < 0.99 * step

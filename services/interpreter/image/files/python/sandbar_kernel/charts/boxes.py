"""Box plots. They leave only loose lines behind, so their parts are found by where they lie."""

from collections import defaultdict

import numpy
from matplotlib.patches import PathPatch


def read_boxes(plot):
    patches = [patch for patch in plot.axes.patches if isinstance(patch, PathPatch)]
    outlines = [(patch, patch.get_path().vertices) for patch in patches]
    outlines += [(line, line.get_xydata()) for line in plot.lines]
    # A box has four corners, more with notches, and returns to the first.
    boxes = [(a, o) for a, o in outlines if 5 <= len(o) <= 13 and numpy.array_equal(o[0], o[-1])]
    if not boxes:
        return None

    # `order` puts each point as (position, value).
    for across, order in ((plot.x, [0, 1]), (plot.y, [1, 0])):
        parts = lines_by_position(plot.lines, order)
        found = [(artist, *box) for artist, o in boxes if (box := read_box(o[:, order], parts))]
        if not found:
            continue
        labels = [across.labels_at([position])[0] for _, position, _ in found]
        is_grouped = len(set(labels)) < len(labels)
        elements = []
        for label, (artist, _, numbers) in zip(labels, found):
            group = is_grouped and plot.name_in_legend(artist)
            elements.append({"label": f"{label} ({group})" if group else label, **numbers})
        return {"elements": elements, **plot.captions(horizontal=across is plot.y)}
    return None


def key_of(position):
    return round(float(position), 8)


def lines_by_position(lines, order):
    parts = defaultdict(list)
    for line in lines:
        positions, values = line.get_xydata()[:, order].T
        if len(positions):
            parts[key_of(positions.mean())].append((line, positions, values))
    return parts


def read_box(box, parts):
    """Its position and its numbers. None unless there are whiskers and a median."""
    # Opposite corners. A notch can reach past them.
    (left, low), (right, high) = box[0], box[(len(box) - 1) // 2]
    middle = key_of((left + right) / 2)
    whiskers, medians, marks = [], [], []
    for line, positions, values in parts.get(middle, []):
        if line.get_linestyle() == "None":
            marks.append((line.get_zorder(), values.tolist()))
        elif len(values) == 2 and positions[0] == positions[1] and values[0] in (low, high):
            whiskers.append(float(values[1]))
            depth = line.get_zorder()
        elif len(values) == 2 and values[0] == values[1]:
            medians.append(float(values[0]))

    if len(whiskers) != 2:
        return None
    # The caps of the whiskers look like medians too.
    for end in whiskers:
        if end in medians and len(medians) > 1:
            medians.remove(end)
    if not medians:
        return None
    return middle, {
        "min": min(whiskers),
        "first_quartile": float(low),
        "median": medians[0],
        "third_quartile": float(high),
        "max": max(whiskers),
        # The mark of the mean is drawn above the rest.
        "outliers": [each for zorder, values in marks if zorder <= depth for each in values],
    }

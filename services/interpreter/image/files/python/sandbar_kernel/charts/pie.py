"""Pie charts."""

from matplotlib.patches import Wedge


def read_pie(plot):
    elements = [
        {
            "label": wedge.get_label() or plot.name_in_legend(wedge) or "",
            # matplotlib may work out the angles in single precision.
            "angle": round(abs(float(wedge.theta2 - wedge.theta1)), 4),
            "radius": float(wedge.r),
        }
        for wedge in plot.axes.patches
        if isinstance(wedge, Wedge)
    ]
    return elements and {"elements": elements}

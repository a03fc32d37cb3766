"""One plot of a figure: its two axes, and the names that its legend gives."""

from matplotlib.collections import Collection
from matplotlib.colors import to_hex
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from .axis import Axis


def label_of(artist):
    """None if it has none: matplotlib then starts it with "_", and pandas writes "None"."""
    label = artist.get_label()
    return label if label and not label.startswith("_") and label != "None" else None


def color_of(artist):
    if isinstance(artist, Line2D):
        has_line = artist.get_linestyle() != "None"
        return to_hex(artist.get_color() if has_line else artist.get_markerfacecolor())
    if isinstance(artist, Patch):
        return to_hex(artist.get_facecolor() if artist.get_fill() else artist.get_edgecolor())
    if isinstance(artist, Collection) and len(artist.get_facecolor()):
        return to_hex(artist.get_facecolor()[0])
    return None


def style_of(artist):
    if not isinstance(artist, Line2D):
        return None
    # All custom dashes have the same line style.
    return str(getattr(artist, "_unscaled_dash_pattern", None)), str(artist.get_marker())


class Plot:
    def __init__(self, axes):
        self.axes = axes
        self.x = Axis(axes.xaxis)
        self.y = Axis(axes.yaxis)
        # Without guides such as `axhline`, which are placed relative to the frame.
        self.lines = [line for line in axes.lines if line.get_transform() == axes.transData]

        legend = axes.get_legend()
        # An entry that names one artist names no other of its color, as a guide would a line.
        drawn = [line for line in axes.lines if len(line.get_xydata())] + axes.containers
        taken = set(map(label_of, drawn))
        self.legend = {}
        for each in [legend] if legend else axes.get_figure(root=True).legends:
            for handle, text in zip(each.legend_handles, each.get_texts()):
                if (name := text.get_text()) not in taken:
                    self.legend.setdefault(color_of(handle), []).append((handle, name))

    def name_of_color(self, color):
        entries = self.legend.get(color, [])
        return entries[0][1] if len(entries) == 1 else None

    def name_in_legend(self, artist):
        """seaborn, and `legend(["a", "b"])`, name a series only by an entry that looks like it."""
        entries = self.legend.get(color_of(artist), [])
        # A guide or a fit often has the color of the bars under it.
        entries = [each for each in entries if isinstance(each[0], Patch) == isinstance(artist, Patch)]
        if len(entries) > 1:
            entries = [each for each in entries if style_of(each[0]) == style_of(artist)]
        return entries[0][1] if len(entries) == 1 else None

    def captions(self, horizontal=False):
        """A chart of bars or boxes has no orientation, so `x` is the axis of their names."""
        x, y = (self.y, self.x) if horizontal else (self.x, self.y)
        return x.caption("x") | y.caption("y")

"""Notes the index that pandas plots. pandas draws it as numbers, and keeps too little to undo that."""

import functools

from sandbar_imports import after_import

NAMED_TYPES = ("string", "categorical", "interval", "boolean", "mixed", "mixed-integer")


def note_indexes(core):
    generate = core.LinePlot.generate

    @functools.wraps(generate)
    def generate_and_note(plot):
        generate(plot)
        if plot.use_index:
            for axes in plot.axes:
                vars(axes.xaxis).setdefault("sandbar_indexes", []).append(plot.data.index)

    core.LinePlot.generate = generate_and_note


def install():
    after_import("pandas.plotting._matplotlib.core", note_indexes)


def indexes_on(axes):
    """The indexes that were plotted as lines along any of these matplotlib axes."""
    return [index for axis in axes for index in getattr(axis, "sandbar_indexes", [])]


def dates_by_period(indexes, frequency):
    """The date, in UTC if it has a time zone, that each numbered period stands for."""
    dates = {}
    for index in indexes:
        if index.inferred_type == "datetime64":
            periods = index.tz_localize(None).to_period(frequency)
            if periods.is_unique:
                in_utc = index.tz_convert(None) if index.tz else index
                dates.update(zip(periods.asi8.tolist(), in_utc))
    return dates


def names_by_position(indexes):
    """Text is drawn at 0, 1, 2 and so on, and evenly spaced durations at their nanoseconds."""
    names = {}
    for index in indexes:
        if index.inferred_type in NAMED_TYPES:
            names.update(enumerate(map(name_of, index)))
        elif index.inferred_type == "timedelta64" and (index.freq or index.inferred_freq):
            names.update(zip(index.asi8.tolist(), map(str, index)))
    return names


def name_of(key):
    return f"({', '.join(map(str, key))})" if isinstance(key, tuple) else str(key)

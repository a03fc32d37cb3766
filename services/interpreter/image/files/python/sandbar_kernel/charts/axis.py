"""One axis of a matplotlib plot: its label, its ticks, and what its coordinates stand for."""

import bisect
import datetime
import re

from matplotlib import category, dates, ticker

from .. import pandas_index
from ..values import plain

# "Time (s)", "Time [s]" or "时间（秒）", but not "sin(x)".
UNIT = re.compile(r"\s\(([^()]+)\)|\[([^\[\]]+)\]|（([^（）]+)）")
NUMBER = re.compile(r"[-−+]?[\d.,]+(e[-−+]?\d+)?")
DATE_CONVERTERS = (dates.DateConverter, dates._SwitchableDateConverter)
NAMING_FORMATTERS = (ticker.FixedFormatter, ticker.FuncFormatter)


def date_at(coordinate):
    moment = dates.num2date(coordinate, tz="UTC")
    # A count of days in a float is a microsecond or so off.
    error = (moment.microsecond + 500) % 1000 - 500
    if abs(error) <= 2:
        moment -= datetime.timedelta(microseconds=error)
    return moment.replace(tzinfo=None)


class Axis:
    def __init__(self, axis):
        self.axis = axis
        self.ticks = [float(tick) for tick in axis.get_majorticklocs()]
        # From the formatter, since plots that share an axis hide its labels on all but one.
        formatter = axis.get_major_formatter()
        self.tick_labels = [str(label) for label in formatter.format_ticks(self.ticks)]

        locator = axis.get_major_locator()
        self.fixed_ticks = sorted(self.ticks) if isinstance(locator, ticker.FixedLocator) else []
        # The name of each coordinate that has one.
        self.names = {}
        # pandas plots a regular time series as numbered periods.
        self.period = getattr(locator, "freq", None)
        indexes = pandas_index.indexes_on(axis._get_shared_axis())
        if self.period is not None:
            self.period_dates = pandas_index.dates_by_period(indexes, self.period)
        if self.period is not None or isinstance(axis.get_converter(), DATE_CONVERTERS):
            self.scale = "datetime"
            return
        self.scale = axis.get_scale()
        if isinstance(axis.units, category.UnitData):
            self.scale = "categorical"
            self.names = {at: text for text, at in axis.units._mapping.items()}
        elif names := pandas_index.names_by_position(indexes):
            self.scale = "categorical"
            self.names = names
        if self.fixed_ticks and isinstance(formatter, NAMING_FORMATTERS):
            self.names |= {at: text for at, text in zip(self.ticks, self.tick_labels) if text}

    def notice_categories(self, coordinates):
        """Takes 0, 1, 2 and so on for categories, if each has a tick with a name."""
        coordinates = set(coordinates)
        is_count = coordinates == set(range(len(coordinates)))
        if self.scale == "linear" and is_count and coordinates <= self.names.keys():
            if not all(NUMBER.fullmatch(self.names[each]) for each in coordinates):
                self.scale = "categorical"

    def value(self, coordinate):
        """What the user plotted at this coordinate: a number, an ISO date or a category."""
        number = plain(coordinate)
        if number is None:
            return None
        if self.scale == "datetime":
            moment = date_at(number) if self.period is None else self.date_of_period(number)
            return moment.isoformat() + "Z"
        if self.scale == "categorical":
            return self.names.get(number, number)
        return number

    def date_of_period(self, number):
        from pandas import Period

        plotted = self.period_dates.get(number)
        return plotted or Period(ordinal=int(number), freq=self.period).start_time

    def labels_at(self, coordinates):
        """The names of one series' bars or boxes. Grouped ones stand beside their tick."""
        ticks = [self.tick_beside(each) for each in coordinates]
        if None not in ticks and len(set(ticks)) == len(ticks):
            coordinates = ticks
        elif self.scale == "categorical":
            coordinates = [round(each) for each in coordinates]
        return [self.label_at(each) for each in coordinates]

    def label_at(self, coordinate):
        value = self.names.get(coordinate) or self.value(coordinate)
        return value if isinstance(value, str) else f"{coordinate:.12g}"

    def tick_beside(self, coordinate):
        """The nearest tick that the user placed, unless another is about as near."""
        index = bisect.bisect(self.fixed_ticks, coordinate)
        around = self.fixed_ticks[max(index - 2, 0) : index + 2]
        nearest, *others = sorted(around, key=lambda tick: abs(tick - coordinate)) or [None]
        reach = 0.49 * abs(others[0] - nearest) if others else 0.5
        return nearest if around and abs(nearest - coordinate) <= reach else None

    def caption(self, name):
        # A twin's label is on the plot that it lies over.
        twins = self.axis.axes._twinned_axes.get_siblings(self.axis.axes)
        shared = [each for each in self.axis._get_shared_axis() if each.axes in twins]
        label = next(filter(None, (each.get_label_text() for each in [self.axis, *shared])), None)
        units = ["".join(groups) for groups in UNIT.findall(label or "")]
        return {f"{name}_label": label, f"{name}_unit": units[-1] if units else None}

    def graduation(self, name):
        categorical = self.scale == "categorical"
        return {
            f"{name}_scale": self.scale,
            f"{name}_ticks": [plain(t) if categorical else self.value(t) for t in self.ticks],
            f"{name}_tick_labels": self.tick_labels,
        }

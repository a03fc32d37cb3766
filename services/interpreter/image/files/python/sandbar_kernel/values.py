"""Values of numpy and pandas, as JSON has them."""

import datetime
import math
import sys

MAX_VALUES = 1_000_000


class TooManyValues(Exception):
    def __init__(self):
        super().__init__(f"it has more than {MAX_VALUES:,} values")


def plain(value):
    if value is None or isinstance(value, (str, int)):
        return value
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None

    import numpy

    pandas = sys.modules.get("pandas")
    if pandas and (value is pandas.NA or value is pandas.NaT):
        return None
    if isinstance(value, (datetime.date, datetime.time)):
        return value.isoformat()
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple, set, frozenset)):
        return [plain(item) for item in value]
    if isinstance(value, numpy.floating):
        return plain(float(value))
    if isinstance(value, (numpy.integer, numpy.bool_, numpy.ndarray)):
        return plain(value.tolist())
    return str(value)

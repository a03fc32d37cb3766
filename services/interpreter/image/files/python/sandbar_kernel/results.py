"""What a result holds besides IPython's own formats: table data, chart data, JSON and saved images."""

import functools
import os
import sys

from IPython.core.formatters import BaseFormatter
from IPython.display import display
from PIL import Image

from . import pandas_index
from .values import MAX_VALUES, TooManyValues, plain

MAX_JSON_BYTES = 16 * 2**20


def is_instance(value, module, name):
    """isinstance, without importing a library that the user's code has no need of."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def table_data(value):
    if not is_instance(value, "pandas", "DataFrame"):
        return None
    if value.size > MAX_VALUES:
        raise TooManyValues
    data = {}
    for name, column in value.items():
        # Columns may share a name. They are told apart as `read_csv` does it.
        key, copies = str(name), 0
        while key in data:
            copies += 1
            key = f"{name}.{copies}"
        data[key] = plain(column.tolist())
    return data


def json_data(value):
    """A list or a dict as JSON has it, unless it holds what JSON cannot, or is too large."""
    import orjson

    try:
        text = orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS)
    except TypeError:
        return None
    if len(text) > MAX_JSON_BYTES:
        print("This result has no `json`: it is larger than 16 MiB", file=sys.stderr)
        return None
    return orjson.loads(text)


def chart_data(value):
    if not is_instance(value, "matplotlib.figure", "Figure"):
        return None
    from .charts import describe_figure

    return describe_figure(value)


def formatter(field, extract):
    class Formatter(BaseFormatter):
        format_type = f"application/vnd.sandbar.{field}+json"

        def __call__(self, value):
            try:
                return extract(value)
            except Exception as error:
                # The other formats of the result are still good.
                print(f"This result has no `{field}`: {error}", file=sys.stderr)

    return Formatter


def show_saved_images():
    """On E2B, an image that is saved under a file name is a result too."""
    save = Image.Image.save

    @functools.wraps(save)
    def save_and_show(image, fp, *args, **kwargs):
        save(image, fp, *args, **kwargs)
        if isinstance(fp, (str, os.PathLike)):
            display(image)

    Image.Image.save = save_and_show


def install(shell):
    formats = shell.display_formatter
    for kind in (formatter("data", table_data), formatter("chart", chart_data)):
        formats.formatters[kind.format_type] = kind(parent=formats)
    for kind in (list, dict):
        formats.formatters["application/json"].for_type(kind, json_data)
    pandas_index.install()
    show_saved_images()

"""Run once, when the image is built, to load what a first cell is likely to load."""

import importlib
import io

import pandas
import plotly.express
import seaborn
from matplotlib import pyplot

MODULES = """
    ipykernel.debugger ipykernel.ipkernel ipykernel.kernelapp matplotlib_inline.backend_inline
    aiohttp bs4 docx nbformat openpyxl requests sympy
    scipy.optimize scipy.signal scipy.stats
    sklearn.cluster sklearn.datasets sklearn.ensemble sklearn.linear_model sklearn.metrics
"""
for name in MODULES.split():
    importlib.import_module(name)

frame = pandas.DataFrame({"x": [1, 2]})
frame.to_html()
frame.plot()
seaborn.histplot(frame)
pyplot.savefig(io.BytesIO())
plotly.express.line(frame).to_json()

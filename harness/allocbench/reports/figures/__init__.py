"""Draws stored results as matplotlib figures, for `allocbench.figures` and `allocbench plot`."""

from allocbench.render.figures import Published
from allocbench.render.styles import style
from allocbench.reports.figures.costs import (
    counters_over_time,
    latency,
    memory_over_time,
    overhead,
    scaling,
    sweep,
    table,
)
from allocbench.reports.figures.files import canvas, save
from allocbench.reports.figures.security import (
    cves,
    defeated,
    game,
    game_model,
    protection,
    tradeoff,
)
from allocbench.reports.figures.selecting import NoData

__all__ = [
    "NoData",
    "Published",
    "canvas",
    "counters_over_time",
    "cves",
    "defeated",
    "game",
    "game_model",
    "latency",
    "memory_over_time",
    "overhead",
    "protection",
    "save",
    "scaling",
    "style",
    "sweep",
    "table",
    "tradeoff",
]

"""The figures of `allocbench plot`, as matplotlib figures. docs/figures.md is the manual.

from allocbench import figures
figure = figures.overhead("results/parsec", "memory", allocators=["freeguard", "guarder"])
figure.savefig("memory.pdf")
"""

from allocbench.figures.costs import (
    counters_over_time,
    latency,
    memory_over_time,
    overhead,
    scaling,
    sweep,
    table,
)
from allocbench.figures.files import canvas, save
from allocbench.figures.security import cves, game, game_model, protection, tradeoff
from allocbench.figures.selecting import NoData
from allocbench.render.figures import Published
from allocbench.render.styles import style

__all__ = [
    "NoData",
    "Published",
    "canvas",
    "counters_over_time",
    "cves",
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

"""The figures of `allocbench plot`, as matplotlib figures. docs/figures.md is the manual.

from allocbench import figures
figure = figures.overhead("results/parsec", "memory", allocators=["freeguard", "guarder"])
figure.savefig("memory.pdf")
"""

from allocbench.reports.figures import (
    NoData,
    Published,
    canvas,
    counters_over_time,
    cves,
    defeated,
    game,
    game_model,
    latency,
    memory_over_time,
    overhead,
    protection,
    save,
    scaling,
    style,
    sweep,
    table,
    tradeoff,
)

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

"""Reads result folders for `allocbench.overview`. See docs/reports.md."""

from allocbench.store import read_runs

__all__ = ["read_runs"]

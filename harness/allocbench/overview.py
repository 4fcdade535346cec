"""Cost against protection, over any mix of result folders. See docs/reports.md."""

from allocbench.reports.tradeoff.report import Tradeoff, tradeoff

__all__ = ["Tradeoff", "tradeoff"]

"""`allocbench check`: whether an allocator is a correct malloc."""

from allocbench.kinds.check.performing import perform
from allocbench.kinds.check.reporting import report, samples

__all__ = ["perform", "report", "samples"]

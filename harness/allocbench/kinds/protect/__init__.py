"""`allocbench protect`: what an allocator stops."""

from allocbench.kinds.protect.performing import perform
from allocbench.kinds.protect.reporting import report, samples

__all__ = ["perform", "report", "samples"]

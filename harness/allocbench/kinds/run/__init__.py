"""`allocbench run`: what an allocator costs in time and memory."""

from allocbench.kinds.run.joining import join
from allocbench.kinds.run.judging import samples
from allocbench.kinds.run.performing import perform
from allocbench.kinds.run.reporting import report
from allocbench.kinds.run.stopping import enough

__all__ = ["enough", "join", "perform", "report", "samples"]

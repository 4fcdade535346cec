"""`allocbench profile`: how a workload uses the allocator. It runs the cases of `run`, with other
instruments."""

from allocbench.kinds.profile.reporting import report
from allocbench.kinds.run import perform, samples

__all__ = ["perform", "report", "samples"]

"""`allocbench cve replay`: what each allocator does about known heap bugs."""

from allocbench.kinds.cve.performing import perform
from allocbench.kinds.cve.reporting import report, samples

__all__ = ["perform", "report", "samples"]

"""`allocbench cve verify`: the ground truth behind each CVE case."""

from allocbench.kinds.verify.performing import perform
from allocbench.kinds.verify.reporting import report, samples

__all__ = ["perform", "report", "samples"]

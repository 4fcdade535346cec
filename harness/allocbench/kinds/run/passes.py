"""The passes that `run` makes over a case, and the metrics that they give.

Each but the warm-up is measured by the module of that name in instruments/.
"""

from allocbench.suites.model import Metric

WARM_UP = "warm-up"  # the baseline alone; gives no metrics
TIME = "time"  # nothing watches the workload
MEMORY = "memory"  # watched closely, and so never timed
PERF = "perf"  # with --perf
SYSCALLS = "syscalls"  # with --syscalls

METRICS = {
    "time": Metric("s", "lower"),
    "cpu": Metric("s", "lower"),
    "memory": Metric("MiB", "lower"),
    "max_rss": Metric("MiB", "lower"),
    "lazy_free": Metric("MiB", ""),
}

"""The passes that `run` makes over a case, and the metrics that they give.

Each but the warm-up is measured by the module of that name in instruments/.
"""

from allocbench.plan import Block, Job
from allocbench.suites.model import Metric

WARM_UP = "warm-up"  # the baseline alone; gives no metrics
TIME = "time"  # nothing watches the workload
MEMORY = "memory"  # watched closely, and so never timed
PERF = "perf"  # with --perf
SYSCALLS = "syscalls"  # with --syscalls
CENSUS = "census"  # these two belong to `profile`
SAMPLED = "sampled"

METRICS = {
    "time": Metric("s", "lower"),
    "cpu": Metric("s", "lower"),
    "memory": Metric("MiB", "lower"),
    "max_rss": Metric("MiB", "lower"),
    "lazy_free": Metric("MiB", ""),
}


def block(case: str, pass_name: str, number: int, order: list[str]) -> Block:
    name, spec = f"{case}/{pass_name}-{number}", {"pass": pass_name, "block": number}
    return Block(name, [Job(f"{name}/{label}", label, case, spec) for label in order])

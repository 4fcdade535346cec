"""The types of what `profile` stores, which the store checks on reading."""

from allocbench.kinds.run import passes
from allocbench.kinds.run.stored import CASE, SETTINGS, SPEC, RunSample
from allocbench.plan import Job, Sample
from allocbench.store.schema import Count, Number

__all__ = ["CASE", "SAMPLE", "SETTINGS", "SPEC", "problem"]

_METRICS = {
    passes.CENSUS: ("allocations", "bytes"),
    passes.TIME: ("time",),
    passes.SAMPLED: ("samples", "allocator_samples"),
}


class ProfileSample(RunSample, total=False):
    sizes: list[tuple[int, Count]]  # up to 2 ** 64 bytes
    seconds: Number


SAMPLE = ProfileSample


def problem(job: Job, sample: Sample) -> str | None:
    name, metrics = job.spec["pass"], sample.get("metrics")
    if sample["status"] != "ok" or metrics is None:  # reported as unavailable
        return None
    if missing := [metric for metric in _METRICS.get(name, ()) if metric not in metrics]:
        return f"metrics.{missing[0]} is missing"
    if name == passes.CENSUS and not sample.keys() >= {"sizes", "seconds"}:
        return "a census needs sizes and seconds"
    sizes = (size for size, _ in sample.get("sizes", ()))
    if min(metrics.get("time", 1), sample.get("seconds", 1), *sizes) <= 0:
        return "a time or a size is not positive"
    return None

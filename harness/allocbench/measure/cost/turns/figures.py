"""The figures of a sample that its turns decide."""

from allocbench.model.cost import SCORE, BenchmarkCase, CostSample, Driver


def names(case: BenchmarkCase) -> tuple[str, ...]:
    """Return the metrics that are measured in turns. The first is the headline."""
    return (SCORE, "cpu_per_request") if case.driver is Driver.SERVER else ("time", "cpu")


def of(case: BenchmarkCase, sample: CostSample) -> dict[str, float]:
    return {name: sample.metrics[name] for name in names(case) if name in sample.metrics}


def seconds(sample: CostSample) -> float:
    """Return how long a timed workload ran, or a server's load."""
    return sample.seconds or sample.metrics["time"]


def load_overhead(alone: CostSample) -> float:
    """Return the seconds of a load that its own score leaves out, such as its start."""
    return seconds(alone) - alone.metrics["requests"] / alone.metrics[SCORE]


def rescore(sample: CostSample, alone: CostSample) -> None:
    """Replace the score of a load that took turns, because its own clock counted the pauses."""
    loading = max(seconds(sample) - load_overhead(alone), seconds(sample) / 2)
    sample.metrics[SCORE] = sample.metrics["requests"] / loading

"""Pieces that the reports of several measurements share."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from allocbench.base.host import Host
from allocbench.measure.trials.analysis import AnyBatch
from allocbench.model.runs import AnyRun
from allocbench.model.samples import Sample, Status
from allocbench.model.trials import Outcome
from allocbench.render.report import Cell, Tone
from allocbench.stats import interval

_MOST_NAMED = 4


def status_cell(status: Status) -> Cell:
    return Cell(status, tone="failed" if status.failed else "muted")


def busy(host: Host) -> list[str]:
    said = f"The machine was busy at the start: load {host.load} on {host.cpus} CPUs."
    return [said] if host.busy else []


def explanation(run: AnyRun, sample: Sample) -> str:
    """Return the sentence about a failed sample, and where its log is."""
    where = f" See {run.folder / sample.log}" if sample.log else ""
    return f"{(sample.detail or sample.status).rstrip('.')}.{where}"


# The columns that `protect` and `cve replay` both have in CSV.
BATCH_COLUMNS = (
    *("trials", *map(str, Outcome), "rate", "ci_low", "ci_high"),
    *("stop_rate", "stop_ci_low", "stop_ci_high", "late"),
)


def batch_columns(batch: AnyBatch) -> tuple[float | None, ...]:
    counts = batch.counts
    rates = (*interval.columns(batch.rate), *interval.columns(batch.stop_rate))
    return (counts.trials, *(counts[outcome] for outcome in Outcome), *rates, counts.late)


def protection_tone(stopped: float, survived: float) -> Tone:
    return "good" if stopped >= 0.95 else "bad" if survived < 0.5 else "plain"


def no_credit(samples: Iterable[Sample]) -> Iterator[str]:
    """Yield a note for each reason why an allocator's batches were void."""
    failures: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for sample in samples:
        if not sample.ok:
            failures[sample.allocator, sample.detail][sample.case] = None
    for (label, detail), cases in failures.items():
        which = ", ".join(cases) if len(cases) <= _MOST_NAMED else f"{len(cases)} cases"
        yield f"{label} gets no credit for {which}: {detail}."

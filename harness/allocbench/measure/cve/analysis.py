"""The figures of `allocbench cve replay`, and the findings of `allocbench cve verify`."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from allocbench.measure.trials.analysis import Batch, Score
from allocbench.model.cve import (
    CveCase,
    CveKind,
    ReplayRun,
    ReplaySpec,
    Verification,
    VerifyRun,
    VerifySample,
)
from allocbench.model.plan import Job
from allocbench.model.samples import Status
from allocbench.model.trials import BatchSample, Counts

CveBatch = Batch[CveCase, ReplaySpec]


class ReplayAnalysis:
    def __init__(self, run: ReplayRun) -> None:
        self.run = run
        self.replayed = [Batch(run, job, sample, job.allocator) for job, sample in run.finished()]
        self.samples = [batch.sample for batch in self.replayed]
        # A case whose release could not be had gets an empty batch, so that reports can list it.
        self.batches = self.replayed + [
            Batch(
                run,
                job,
                BatchSample(*job.identity, Status.UNAVAILABLE, metrics=Counts.of({})),
                label,
            )
            for case_id in run.plan.settings.unavailable
            for label in run.plan.labels
            for job in [Job("", label, case_id, ReplaySpec(""))]
        ]


def is_totalled(batch: CveBatch) -> bool:
    """Totals take one variant of each case, and no generic model or case that could not be run."""
    ran = batch.sample.status is not Status.UNAVAILABLE
    return ran and batch.job.spec.variant == batch.case.counted_variant and not batch.case.generic


def program_of(case: CveCase) -> str:
    return case.program or case.id


def totals(batches: Iterable[CveBatch], kind: CveKind) -> dict[str, Score]:
    """Return each allocator's mean over the real cases or over the models, but never both.

    Cases that are one program under several names share that program's weight.
    """
    counted = [batch for batch in batches if batch.case.kind is kind and is_totalled(batch)]
    names = Counter((batch.allocator, program_of(batch.case)) for batch in counted)
    own: dict[str, list[tuple[float, CveBatch]]] = defaultdict(list)
    for batch in counted:
        own[batch.allocator].append((1 / names[batch.allocator, program_of(batch.case)], batch))
    return {allocator: Score(weighted) for allocator, weighted in own.items()}


class VerifyAnalysis:
    def __init__(self, run: VerifyRun) -> None:
        self.run = run
        self.findings: dict[tuple[str, Verification], list[VerifySample]] = defaultdict(list)
        for job, sample in run.finished():
            self.findings[job.case, job.spec.check].append(sample)
        self.samples = [sample for own in self.findings.values() for sample in own]

"""One job replays one variant of one case under one allocator."""

from collections.abc import Iterator

from allocbench.allocators.specs import Allocator
from allocbench.cves import running
from allocbench.cves.manifest import Case
from allocbench.execute import outcomes, trials
from allocbench.execute.workbench import Workbench
from allocbench.plan import Job, Sample


def jobs_of(case: Case, allocators: list[Allocator]) -> Iterator[Job]:
    for variant in ("", *case.variants):
        for label in (allocator.label for allocator in allocators):
            yield Job(f"{case.id}/{variant}/{label}", label, case.id, {"variant": variant})


def perform(job: Job, bench: Workbench) -> Sample:
    case, count = Case(**bench.plan.cases[job.case]), bench.plan.settings["trials"]
    where = (case, bench, job.allocator, job.spec["variant"])
    if failure := running.false_alarm(*where, trials.twins_for(count)):
        return outcomes.void(count, failure)
    return outcomes.summarise_batch(
        running.batch(*where, count, fixed=False), bench.plan.settings["diagnostic"]
    )

"""Kinds of plan. Each is a subpackage here, found by the name in `Plan.kind`.

A kind's command makes its plan; the three functions below are all that the pipeline asks of it.
It may also have `join(runs)`, which gives one more report over several machines' runs, or None.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol, cast

from allocbench.base import discovery

if TYPE_CHECKING:
    from allocbench.execute.workbench import Workbench
    from allocbench.plan import Job, Sample
    from allocbench.render.report import Report
    from allocbench.store import Run


class Kind(Protocol):
    def perform(self, job: Job, bench: Workbench) -> Sample:
        """Do one job. A workload that fails is a result, not an exception.

        The sample needs a `status`: "ok", or the kind of failure, explained in `detail`. It may
        hold numeric `metrics` and a `log` text. The executor adds the job's identity and timing.
        """

    def samples(self, run: Run) -> list[Sample]:
        """The stored samples as `allocbench.load` gives them, judged against each other."""

    def report(self, run: Run) -> Report:
        """From the store alone, and from any subset of the plan's samples."""


class OpenEnded(Kind, Protocol):
    """A kind whose plans may have checkpoints."""

    def enough(self, run: Run) -> str:
        """Why to stop at the checkpoint that these samples reach, in a sentence; or nothing."""


def find(name: str) -> Kind:
    return cast(Kind, discovery.module(__name__, name, "kind of run"))

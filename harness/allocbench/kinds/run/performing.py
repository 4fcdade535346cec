"""Performs one job of a `run` plan."""

import sys

from allocbench import paths
from allocbench.execute.workbench import Workbench
from allocbench.kinds.run import drivers, passes
from allocbench.plan import Job, Sample
from allocbench.suites.model import Case


def perform(job: Job, bench: Workbench) -> Sample:
    case = Case.from_json(bench.plan.cases[job.case])
    with bench.folder() as folder:
        (folder / "work").mkdir()
        variables = case.variables | {
            "program": str(bench.programs.get(case.program, "")),
            "python": sys.executable,
            "here": str(paths.locate(case.here)),
            "scratch": str(folder / "work"),
        }
        attempt = drivers.Attempt(case, job.allocator, job.spec["pass"], bench, folder, variables)
        sample = drivers.find(case.driver).measure(attempt)
    if sample["status"] != "ok" or attempt.pass_name == passes.WARM_UP:
        sample.pop("metrics", None)
    return job.spec | sample

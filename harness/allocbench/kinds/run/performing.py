"""Performs one job of a `run` plan."""

import sys
from weakref import WeakKeyDictionary

from allocbench import paths
from allocbench.execute.workbench import Workbench
from allocbench.kinds.run import drivers, passes
from allocbench.plan import Job, Sample
from allocbench.suites.model import Case

# One failure voids a case for that allocator, so waiting out its every timeout would buy nothing.
_timed_out: WeakKeyDictionary[Workbench, set[tuple[str, str]]] = WeakKeyDictionary()


def perform(job: Job, bench: Workbench) -> Sample:
    hung = _timed_out.setdefault(bench, set())
    if (job.case, job.allocator) in hung:
        return job.spec | {"status": "timeout", "detail": "not run, after an earlier timeout"}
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
    if sample["status"] == "timeout":
        hung.add((job.case, job.allocator))
    if sample["status"] != "ok" or attempt.pass_name == passes.WARM_UP:
        sample.pop("metrics", None)
    return job.spec | sample

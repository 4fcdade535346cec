"""Performs one job of a `run` plan."""

import sys
from weakref import WeakKeyDictionary

from allocbench.base import paths
from allocbench.execute.workbench import Workbench
from allocbench.kinds.run import drivers, instruments, passes
from allocbench.plan import Job, Sample
from allocbench.suites.model import Case

# One failure voids a case for that allocator, so waiting out its every timeout would buy nothing.
_HANGS = ("timeout", "not-ready")
_hung: WeakKeyDictionary[Workbench, dict[tuple[str, str], str]] = WeakKeyDictionary()


def perform(job: Job, bench: Workbench) -> Sample:
    hung = _hung.setdefault(bench, {})
    if status := hung.get((job.case, job.allocator)):
        return job.spec | {"status": status, "detail": "not run, after an earlier timeout"}
    case = Case.from_json(bench.plan.cases[job.case])
    warm_up = job.spec["pass"] == passes.WARM_UP
    with bench.folder() as folder:
        (folder / "work").mkdir()
        variables = case.variables | {
            "program": str(bench.programs.get(case.program, "")),
            "python": sys.executable,
            "here": str(paths.locate(case.here)),
            "scratch": str(folder / "work"),
        }
        name = passes.TIME if warm_up else job.spec["pass"]
        instrument = instruments.find(name)(bench, job.allocator, folder)
        attempt = drivers.Attempt(case, job.allocator, instrument, bench, folder, variables)
        sample = drivers.take(attempt)
    if sample["status"] in _HANGS:
        hung[job.case, job.allocator] = sample["status"]
    if sample["status"] != "ok" or warm_up:
        sample.pop("metrics", None)
    return job.spec | sample

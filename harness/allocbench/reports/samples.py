"""The raw samples of result folders as one frame, for `allocbench.load`."""

import json
from collections.abc import Iterable, Iterator
from os import PathLike
from typing import Any

import pandas as pd

from allocbench import store
from allocbench.measure.kinds import analyse
from allocbench.model.check import CheckCase
from allocbench.model.cost import BenchmarkCase, CostSample, Pass, Timing
from allocbench.model.plan import Kind
from allocbench.model.protect import ProbeCase
from allocbench.model.runs import AnyRun
from allocbench.store import records

_CVE_COLUMNS = ("kind", "generic", "converted", "software", "version", "bug_class")


def run_columns(run: AnyRun) -> dict[str, Any]:
    """Return the columns that say which run a row came from."""
    return {
        "host": run.provenance.host.name,
        "arch": run.plan.arch,
        "emulated": run.emulated,
        "run": str(run.folder),
    }


def _case_columns(run: AnyRun, key: str) -> dict[str, Any]:
    case = run.plan.cases[key]
    if isinstance(case, BenchmarkCase):
        return dict(case.identity)
    stored: dict[str, Any] = records.encode(case)
    if isinstance(case, ProbeCase):
        return stored | {"probe": key}
    if isinstance(case, CheckCase):
        return {name: stored[name] for name in ("topic", "level", "expected", "unit")}
    return {
        name: stored[name] for name in (_CVE_COLUMNS if run.plan.kind is Kind.CVE else ["kind"])
    }


def _rows(run: AnyRun) -> Iterator[dict[str, Any]]:
    cases = {key: _case_columns(run, key) for key in run.plan.cases}
    stored = dict(zip((s.job for s in run.samples), store.read_documents(run), strict=True))
    unchanged = set(map(id, run.samples))
    for sample in analyse(run).samples:
        row = (
            cases[sample.case] | stored[sample.job] | records.encode(run.plan.jobs[sample.job].spec)
        )
        if id(sample) not in unchanged:  # the analysis has judged it anew, and may drop its metrics
            row |= {"metrics": {}} | json.loads(records.dumps(sample))
        if isinstance(sample, CostSample) and sample.pass_ is Pass.TIME:
            row["timing"] = (Timing.TURNS if sample.turns else Timing.SERIAL).value
        metrics = row.pop("metrics", {})
        yield row | metrics


def load(dirs: Iterable[str | PathLike[str]]) -> pd.DataFrame:
    frames = [pd.DataFrame(_rows(run)).assign(**run_columns(run)) for run in store.read_runs(dirs)]
    return pd.concat(frames, ignore_index=True)

"""Makes up runs, so that the right answers of their reports are known."""

import random
from pathlib import Path

from allocbench import store
from allocbench.base import host
from allocbench.measure.cost.plan import schedule
from allocbench.measure.kinds import analyse
from allocbench.model.cost import CostSettings, Pass
from allocbench.model.plan import Kind, Plan
from allocbench.model.runs import Run
from allocbench.stats.interval import CONFIDENCE
from allocbench.stats.ratios import LogRatios
from allocbench.store import records

HOST = records.encode(host.describe()) | {"load": 0}


def cost_plan(cases, allocators, timed, watched=None, **fields):
    """A plan of `run` with so many blocks of time, and of memory."""
    cases = {case.key: case for case in cases}
    rounds = {Pass.MEMORY: watched or timed, Pass.TIME: timed}
    blocks = schedule(list(cases), [a.label for a in allocators], rounds, random.Random(0))
    usual = {"kind": Kind.RUN, "arch": "x86_64", "seed": 0, "settings": CostSettings(rounds)}
    return Plan(allocators=allocators, cases=cases, blocks=blocks, **usual | fields)


def made_up(plan, fields_of, edit=None, **provenance):
    """A run in which `fields_of(job)` gives each sample, as JSON, and `edit` may change it."""
    usual = {"host": HOST, "emulated": False, "memory_method": "traced"}
    usual |= {"libraries": {}, "programs": {}}
    samples = []
    for job in plan.jobs.values():
        sample = {"job": job.id, "allocator": job.allocator, "case": job.case, "status": "ok"}
        sample |= records.encode(job.spec) | fields_of(job)
        if edit:
            edit(sample)
        samples.append(records.decode_sample(sample, plan))
    return Run(Path("folder"), plan, records.decode_provenance(usual | provenance), samples)


def save(folder, run):
    store.create(folder, run.plan, run.provenance)
    with store.Writer(folder) as writer:
        for sample in run.samples:
            writer.append(sample)
    return folder


def analyses(*folders, emulated_ratios=False):
    return [analyse(run) for run in store.read_runs(folders, emulated_ratios)]


def ratio_of(logs, confidence=CONFIDENCE):
    """The ratio that these log ratios give, one for each block."""
    return LogRatios([(1, dict(enumerate(logs)))]).interval(confidence)

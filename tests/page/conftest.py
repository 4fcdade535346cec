"""Result folders whose right answers are known."""

import itertools
import math
import random
from dataclasses import asdict, replace

import pytest

from allocbench import store
from allocbench.allocators.specs import Allocator
from allocbench.analyse import rates
from allocbench.base import host
from allocbench.cves import manifest
from allocbench.kinds.protect import catalogue
from allocbench.kinds.run import planning
from allocbench.kinds.verify.planning import CHECKS
from allocbench.plan import Block, Job, Plan
from allocbench.suites.model import Case, Step


def cve_case(name, kind, generic=False):
    return replace(next(iter(manifest.shipped().values())), id=name, kind=kind, generic=generic)


def counts(stopped):
    own = {"trials": 100, "detected": stopped, "missed": 100 - stopped, "late": 0}
    return dict.fromkeys(rates.COUNTS, 0) | own


class Recorder:
    """Besides their own arguments, `cost` and `protection` take those of `_store`."""

    def __init__(self, root):
        self.root, self.numbers = root, itertools.count()

    def _store(self, kind, labels, cases, blocks, measure, settings, **how):
        options, builds = how.get("options", {}), how.get("builds", {})
        allocators = [Allocator("glibc", "glibc", "system")]
        allocators += [
            Allocator(label, "x", "reimplementation", options=options.get(label, {}))
            for label in labels[1:]
        ]
        cases = {key: asdict(case) for key, case in cases.items()}
        plan = Plan(
            kind, how.get("arch", "x86_64"), 0, allocators, cases, blocks, settings=settings
        )
        provenance = {
            "host": host.describe() | {"name": how.get("host", "one"), "load": how.get("load", 0)},
            "emulated": how.get("emulated", False),
            "memory_method": how.get("method", "traced"),
            "libraries": {label: {"sha256": builds.get(label, "0")} for label in labels},
            "programs": {},
        }
        folder = self.root / f"{kind} {next(self.numbers)}"
        store.create(folder, plan, provenance)
        with store.Writer(folder) as writer:
            for job in plan.jobs.values():
                sample = {"job": job.id, "allocator": job.allocator, "case": job.case}
                sample |= {"status": "ok", "metrics": measure(job)}
                how.get("edit", lambda sample: None)(sample)
                writer.append(sample)
        return folder

    def cost(self, costs, benchmarks="ab", suite="s", blocks=3, noise=0, command="", **how):
        """`costs` has each label's time and memory ratios; a dict gives one by benchmark."""
        costs = {"glibc": (1, 1)} | costs
        cases = [Case(suite, name, [Step([command])]) for name in benchmarks]
        cases = {case.key: case for case in cases}
        rounds = {"memory": blocks, "time": blocks}

        def measure(job):
            if job.spec["pass"] == "warm-up":
                return {}
            ratio = costs[job.allocator][job.spec["pass"] == "memory"]
            ratio = ratio[cases[job.case].benchmark] if isinstance(ratio, dict) else ratio
            if job.allocator != "glibc" and job.spec["pass"] == "time":
                ratio *= math.exp(noise * (job.spec["block"] - (blocks + 1) / 2))
            return {job.spec["pass"]: 10 * ratio}

        schedule = planning.schedule(list(cases), list(costs), rounds, random.Random(0))
        return self._store("run", list(costs), cases, schedule, measure, {"rounds": rounds}, **how)

    def protection(self, shares, probes=("overflow/1", "overflow/2", "reuse/1"), **how):
        """`shares` has each label's percentage stopped; a dict gives one by probe."""
        shares = {"glibc": 10} | shares
        cases = {name: catalogue.Case("probes", name.split("/")[0], "") for name in probes}
        spec = {"part": "probes", "size": 16, "trials": 100}
        blocks = [Block(p, [Job(f"{p}/{a}", a, p, spec) for a in shares]) for p in probes]

        def measure(job):
            share = shares[job.allocator]
            return counts(share[job.case] if isinstance(share, dict) else share)

        return self._store("protect", list(shares), cases, blocks, measure, {"rounds": 1}, **how)

    def replay(self, stopped):
        """`stopped` has glibc's percentage for each case, whose name starts with its kind."""

        def end(sample):
            sample["endings"] = [{"outcome": "missed", "ending": "ran to its end", "count": 1}]

        cases = {n: cve_case(n, n.split()[0], n.endswith("generic")) for n in stopped}
        blocks = [Block(name, [Job(name, "glibc", name, {"variant": ""})]) for name in cases]
        settings = {"unavailable": {}, "trials": 100}
        return self._store(
            "cve",
            ["glibc"],
            cases,
            blocks,
            lambda job: counts(stopped[job.case]),
            settings,
            edit=end,
        )

    def verification(self):
        """A `cve verify` whose one check failed."""

        def fail(sample):
            sample.update(status="unverified", observed="nothing was found")

        blocks = [Block("c", [Job("c", "glibc", "c", {"check": CHECKS[0]})])]
        cases, settings = {"c": cve_case("c", "model")}, {"unavailable": {}}
        return self._store("verify", ["glibc"], cases, blocks, lambda _: {}, settings, edit=fail)


@pytest.fixture(scope="module")
def record(tmp_path_factory):
    return Recorder(tmp_path_factory.mktemp("recorded"))

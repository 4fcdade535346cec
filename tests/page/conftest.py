"""Result folders whose right answers are known."""

import itertools
import math
from dataclasses import replace

import pytest

import recording
from allocbench.measure.cve import manifest
from allocbench.model.allocators import Allocator
from allocbench.model.check import CheckCase, CheckSettings, CheckSpec, Level
from allocbench.model.cost import BenchmarkCase, Step
from allocbench.model.cve import (
    CveKind,
    CveSettings,
    ReplaySettings,
    ReplaySpec,
    Verification,
    VerifySpec,
)
from allocbench.model.plan import Block, Job, Kind, Plan
from allocbench.model.protect import Part, ProbeCase, ProbeSpec, ProtectSettings
from allocbench.model.trials import Counts, Outcome
from allocbench.store import records


def cve_case(name, kind, generic=False):
    return replace(
        next(iter(manifest.shipped().values())), id=name, kind=CveKind(kind), generic=generic
    )


def counts(stopped):
    return records.encode(Counts.of({Outcome.DETECTED: stopped, Outcome.MISSED: 100 - stopped}))


def allocators_of(labels):
    ours = [Allocator(label, "x", "reimplementation") for label in list(labels)[1:]]
    return [Allocator("glibc", "glibc", "system"), *ours]


def plan_of(kind, labels, cases, spec, settings):
    blocks = [Block(name, [Job(f"{name}/{a}", a, name, spec) for a in labels]) for name in cases]
    return Plan(kind, "x86_64", 0, allocators_of(labels), cases, blocks, settings)


class Recorder:
    """Besides their own arguments, `cost` and `protection` take those of `_store`."""

    def __init__(self, root):
        self.root, self.numbers = root, itertools.count()

    def _store(self, plan, fields_of, **how):
        options, builds = how.get("options", {}), how.get("builds", {})
        allocators = [replace(a, options=options.get(a.label, {})) for a in plan.allocators]
        plan = replace(plan, allocators=allocators, arch=how.get("arch", "x86_64"))
        plan = replace(plan, seed=how.get("seed", 0), files=list(how.get("programs", ())))
        run = recording.made_up(
            plan,
            fields_of,
            how.get("edit"),
            host=recording.HOST | {"name": how.get("host", "one"), "load": how.get("load", 0)},
            emulated=how.get("emulated", False),
            memory_method=how.get("method", "traced"),
            libraries={label: {"sha256": builds.get(label, "0")} for label in plan.labels},
            programs=how.get("programs", {}),
        )
        # These runs have no start times, so their names must sort in the order of their making.
        return recording.save(self.root / f"{plan.kind} {next(self.numbers):04}", run)

    def cost(self, costs, benchmarks="ab", suite="s", blocks=3, noise=0, command="", **how):
        """`costs` has each label's time and memory ratios; a dict gives one by benchmark."""
        costs = {"glibc": (1, 1)} | costs
        cases = [BenchmarkCase(suite, name, [Step([command])]) for name in benchmarks]
        plan = recording.cost_plan(cases, allocators_of(costs), blocks)

        def measure(job):
            measured = str(job.spec.pass_)
            if measured == "warm-up":
                return {}
            ratio = costs[job.allocator][measured == "memory"]
            ratio = ratio[plan.cases[job.case].benchmark] if isinstance(ratio, dict) else ratio
            if job.allocator != "glibc" and measured == "time":
                ratio *= math.exp(noise * (job.spec.block - (blocks + 1) / 2))
            return {"metrics": {measured: 10 * ratio}}

        return self._store(plan, measure, **how)

    def protection(self, shares, probes=("overflow/1", "overflow/2", "reuse/1"), drain=0, **how):
        """`shares` has each label's percentage stopped; a dict gives one by probe."""
        shares = {"glibc": 10} | shares
        cases = {name: ProbeCase(Part.PROBES, name.split("/")[0], "") for name in probes}
        settings = ProtectSettings(rounds=1, drain_ms=drain)
        plan = plan_of(Kind.PROTECT, shares, cases, ProbeSpec(Part.PROBES, 16, 100), settings)

        def measure(job):
            share = shares[job.allocator]
            return {"metrics": counts(share[job.case] if isinstance(share, dict) else share)}

        return self._store(plan, measure, **how)

    def attackers(self, shares, budget=1000, **how):
        """`shares` has each label's percentage defeated, all of it by outlasting the attacker."""
        shares = {"glibc": 10} | shares
        cases = {"persistent_reuse": ProbeCase(Part.PERSISTENT, "reuse", "")}
        spec = ProbeSpec(Part.PERSISTENT, 16, 100, budget=budget)
        plan = plan_of(Kind.PROTECT, shares, cases, spec, ProtectSettings(rounds=1))

        def measure(job):
            share = shares[job.allocator]
            outcomes = {Outcome.HARMLESS: share, Outcome.MISSED: 100 - share}
            return {"metrics": records.encode(Counts.of(outcomes))}

        return self._store(plan, measure, **how)

    def replay(self, stopped, **how):
        """`stopped` has glibc's percentage for each case, whose name starts with its kind."""
        cases = {n: cve_case(n, n.split()[0], n.endswith("generic")) for n in stopped}
        settings = ReplaySettings(unavailable={}, trials=100)
        plan = plan_of(Kind.CVE, ["glibc"], cases, ReplaySpec(""), settings)
        ended = {"endings": [{"outcome": "missed", "ending": "ran to its end", "count": 1}]}
        return self._store(plan, lambda job: {"metrics": counts(stopped[job.case])} | ended, **how)

    def check(self, verdicts):
        """`verdicts` has the verdict on x for each case, whose name starts with its level."""
        cases = {
            n: CheckCase("", Level(n.split()[0]), "", "", False, False, False) for n in verdicts
        }
        plan = plan_of(Kind.CHECK, ["glibc", "x"], cases, CheckSpec(), CheckSettings(1, {}, 0))

        def judge(job):
            verdict = verdicts[job.case] if job.allocator == "x" else "pass"
            return {
                "verdict": verdict,
                "observed": "",
                "status": "fail" if verdict == "fail" else "ok",
            }

        return self._store(plan, judge)

    def verification(self):
        """A `cve verify` whose one check failed."""
        cases, spec = {"c": cve_case("c", "model")}, VerifySpec(Verification.ERROR)
        plan = plan_of(Kind.VERIFY, ["glibc"], cases, spec, CveSettings(unavailable={}))
        seen = "nothing was found"
        return self._store(
            plan, lambda _: {"status": "unverified", "observed": seen, "detail": seen}
        )


@pytest.fixture(scope="module")
def record(tmp_path_factory):
    return Recorder(tmp_path_factory.mktemp("recorded"))

"""The result folders of a reproduction, as its exhibits see them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from allocbench import papers, store
from allocbench.measure.cost.analysis import CostAnalysis, Estimate
from allocbench.measure.cost.profile_analysis import ProfileAnalysis
from allocbench.measure.cve.analysis import CveBatch, ReplayAnalysis
from allocbench.measure.protect.analysis import ProtectAnalysis
from allocbench.model.allocators import BASELINE
from allocbench.model.cost import Pass
from allocbench.model.runs import AnyRun
from allocbench.model.trials import BatchSample
from allocbench.papers import record
from allocbench.papers.model import RUN, Experiment, Workload, label
from allocbench.render.cells import counted
from allocbench.reports import figures


@dataclass
class Results:
    """One experiment's results."""

    experiment: Experiment
    workload: Workload
    run: AnyRun
    added: Sequence[str]  # what the user gave to -a

    @property
    def folder(self) -> Path:
        return self.run.folder

    # An exhibit uses the one of these four that fits its experiment's command.
    @cached_property
    def cost(self) -> CostAnalysis:
        return CostAnalysis(self.run)

    @cached_property
    def profile(self) -> ProfileAnalysis:
        return ProfileAnalysis(self.run)

    @cached_property
    def protection(self) -> ProtectAnalysis:
        return ProtectAnalysis(self.run)

    @cached_property
    def replay(self) -> ReplayAnalysis:
        return ReplayAnalysis(self.run)

    def label(self, allocator: str) -> str:
        """Return its label here. Results from before the presets have the plain allocator."""
        own = label(allocator)
        return own if own in self.run.plan.labels else own.removesuffix("-paper")

    def labels(self, wanted: Iterable[str] | None = None) -> list[str]:
        """Return the labels of the experiment's allocators that ran, and then the user's own."""
        ran = self.run.plan.labels
        own = [a for a in map(self.label, wanted or self.experiment.allocators) if a in ran]
        if not own:
            raise figures.NoData(f"{self.folder} has none of the allocators that this needs")
        if self.experiment.open and wanted is None:
            everything = (e for name in papers.names() for e in papers.find(name).experiments)
            ours = {BASELINE, *(label(a) for e in everything for a in e.allocators)}
            asked = set(ran) if "all" in self.added else set(self.added)
            own += [a for a in ran[1:] if a not in own and (a not in ours or a in asked)]
        return own

    def narrowed(self, labels: Iterable[str]) -> AnyRun:
        """Return the run without other allocators, such as those that other papers added to it."""
        return self.run.narrowed(self.run.plan.cases, [BASELINE, *labels])

    def benchmarks(self) -> dict[str, str]:
        """Return the key of each benchmark's first case, by the benchmark's name."""
        keys: dict[str, str] = {}
        for key, case in self.run.plan.cases.items():
            keys.setdefault(case.benchmark, key)
        return keys

    def estimate(self, benchmark: str, label: str, metric: str) -> Estimate | None:
        return self.cost.estimates.get((self.benchmarks().get(benchmark, ""), label, metric))

    def means(
        self, metric: str, labels: list[str], baseline: str = BASELINE
    ) -> dict[str, Estimate]:
        """Return each allocator's geometric mean over the benchmarks that all of them finished."""
        analysis = CostAnalysis(self.narrowed([baseline, *labels]), baseline)
        return {label: mean for label in labels if (mean := analysis.overall(label, metric))}

    def replayed(self, case: str, label: str, variant: str = "") -> CveBatch | None:
        found = (b for b in self.replay.batches if (b.job.case, b.allocator) == (case, label))
        return next((batch for batch in found if batch.job.spec.variant == variant), None)

    def describe(self) -> str:
        """Say in a few sentences where the figures came from, and what they lack."""
        run, parts = self.run, [self.workload.title]
        samples = self.cost.samples if self.workload.suites else run.samples
        if self.workload.suites:
            parts.append(
                f"size {', '.join(dict.fromkeys(c.size for c in self.cost.cases.values()))}"
            )
        if self.experiment.verb == RUN and not self.experiment.once:
            timed = (spec for spec in map(self.cost.spec, samples) if spec.pass_ is Pass.TIME)
            parts.append(counted(max((spec.block for spec in timed), default=0), "timed block"))
        elif trials := [s.metrics.trials for s in run.samples if isinstance(s, BatchSample)]:
            parts.append(f"{max(trials)} trials each")
        host = run.provenance.host
        text = f"Measured on {host.cpu}, {host.cpus} CPUs: {', '.join(parts)}."
        if swap := self.experiment.substitution(self.workload):
            text += f" This is {swap}, so the paper's numbers are not for the same programs."
        cases = run.plan.cases.values() if self.workload.suites else ()
        if generated := sorted({case.benchmark for case in cases if case.has_generated_input}):
            text += f" These had generated inputs, not the official ones: {', '.join(generated)}."
        own = {BASELINE, *map(self.label, self.experiment.allocators)}
        presets = {self.label(a) for a in self.experiment.allocators if "preset=" in a}
        ran = (a for a in run.plan.allocators if a.label in presets)
        if any("paper" not in allocator.preset for allocator in ran):
            text += " These allocators ran without the presets that give their papers' designs."
        names = {
            key: case.benchmark for key, case in run.plan.cases.items() if self.workload.suites
        }
        failures = dict.fromkeys(
            f"{sample.allocator} on {names.get(sample.case, sample.case)} ({sample.status})"
            for sample in samples
            if not sample.ok and sample.allocator in own
        )
        if failures:
            text += f" Failed, and so in no mean: {', '.join(failures)}."
        if run.missing:
            text += f" Incomplete: {run.missing} of {len(run.plan.jobs)} jobs have not run."
        return text


class Evidence:
    """A folder with a result folder for each experiment that has been run."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.record = record.read(folder) if (folder / record.NAME).exists() else None
        self.used: list[Results] = []  # since the caller last cleared it
        self._found: dict[int, Results] = {}

    def get(self, experiment: Experiment) -> Results | None:
        for workload in experiment.workloads:
            folder = self.folder / experiment.folder(workload)
            if (folder / "run.json").is_file():
                if id(experiment) not in self._found:
                    added = self.record.machine.allocators if self.record else ()
                    self._found[id(experiment)] = Results(
                        experiment, workload, store.read(folder), added
                    )
                data = self._found[id(experiment)]
                if data.run.samples:
                    self.used.append(data)
                    return data
        return None

    def need(self, experiment: Experiment) -> Results:
        if data := self.get(experiment):
            return data
        raise figures.NoData(self.why_not(experiment))

    def why_not(self, experiment: Experiment) -> str:
        names = [experiment.folder(workload) for workload in experiment.workloads]
        for name in names:
            if self.record and name in self.record.left_out:
                return f"the experiment {name} was left out: {self.record.left_out[name]}"
        return f"{self.folder} has no results named {' or '.join(names)}"

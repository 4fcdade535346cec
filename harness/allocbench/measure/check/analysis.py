"""The verdicts of `allocbench check`, for each case and for each allocator."""

import re
from collections.abc import Sequence
from enum import Enum, auto

from msgspec import structs

from allocbench.model.allocators import BASELINE
from allocbench.model.check import CheckCase, CheckRun, CheckSample, Level, Verdict
from allocbench.model.samples import Status

_MISUSE = re.compile(r'saying "allocbench: [^:]*: (.*?) at 0x')
_ENDING = re.compile(r"killed by SIG\w+|timed out|exited with status \d+")
_NUMBER = re.compile(r"\b(0x[0-9a-f]+|\d[\d,.]*)\b")
_BEYOND_THE_EMULATOR = f"the emulator cannot run it, since {BASELINE} fails it too"


class Conclusion(Enum):
    """What the cases say of an allocator as a whole. The first one that applies is given."""

    NOT_CHECKED = auto()  # another allocator served some case
    BROKEN = auto()
    DIFFERS = auto()  # it fails only cases of compatibility with glibc
    INCOMPLETE = auto()
    NO_FAULT = auto()
    NOTHING_GRADED = auto()


class CheckAnalysis:
    def __init__(self, run: CheckRun) -> None:
        self.run = run
        self.samples = [sample for _, sample in run.finished()]
        if run.emulated:
            failed = (sample for sample in self.samples if sample.verdict is Verdict.FAIL)
            beyond = {sample.case for sample in failed if sample.allocator == BASELINE}
            self.samples = [_excused(s) if s.case in beyond else s for s in self.samples]

    def case(self, sample: CheckSample) -> CheckCase:
        return self.run.plan.cases[sample.case]


def cause_of(sample: CheckSample) -> str:
    """Return what was observed, without the step, addresses and numbers that vary by case."""
    if said := _MISUSE.search(sample.observed):
        return f"the allocator reported: {said[1]}"
    if ending := _ENDING.search(sample.observed):
        return ending[0]
    return _NUMBER.sub("N", sample.observed)


def _excused(sample: CheckSample) -> CheckSample:
    return structs.replace(
        sample, status=Status.OK, verdict=Verdict.SKIPPED, observed=_BEYOND_THE_EMULATOR
    )


class Conformance:
    """One allocator's results in one or more runs, each given with the allocator's label there.

    A case that several runs have counts once, with its worst verdict.
    """

    _WORST_FIRST = (Verdict.INVALID, Verdict.FAIL, Verdict.RECORDED, Verdict.PASS, Verdict.SKIPPED)

    def __init__(self, runs: Sequence[tuple[CheckAnalysis, str]]) -> None:
        results = [
            (sample.case, analysis.case(sample).level, sample.verdict)
            for analysis, label in runs
            for sample in analysis.samples
            if sample.allocator == label
        ]
        results.sort(key=lambda result: self._WORST_FIRST.index(result[2]), reverse=True)
        self._cases = {name: (level, verdict) for name, level, verdict in results}
        self._planned = {name for analysis, _ in runs for name in analysis.run.plan.cases}

    def count(self, verdict: Verdict, *levels: Level) -> int:
        """Count the cases with this verdict at these levels, or else at both graded levels."""
        wanted = [(level, verdict) for level in levels or (Level.MUST, Level.COMPATIBLE)]
        return sum(result in wanted for result in self._cases.values())

    @property
    def conclusion(self) -> Conclusion:
        if self.count(Verdict.INVALID, *Level):
            return Conclusion.NOT_CHECKED
        if self.count(Verdict.FAIL):
            return Conclusion.BROKEN if self.count(Verdict.FAIL, Level.MUST) else Conclusion.DIFFERS
        if len(self._cases) < len(self._planned):
            return Conclusion.INCOMPLETE
        return Conclusion.NO_FAULT if self.count(Verdict.PASS) else Conclusion.NOTHING_GRADED

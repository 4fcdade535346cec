"""The protection half of a ranking: scores over the cases that the allocators have in common."""

from collections import defaultdict
from collections.abc import Sequence

from allocbench.measure.names import AllocatorNames
from allocbench.measure.protect.analysis import ProbeBatch, ProtectAnalysis, score, scores
from allocbench.measure.trials.analysis import Score, pool
from allocbench.model.protect import Part
from allocbench.render.cells import listed
from allocbench.reports import guards
from allocbench.reports.tradeoff.model import Candidate, RankBy, common_ground

_Key = tuple[str, str, int, int]  # the bug class, the case, the size and the attacker's budget


class _Ground:
    """One part's batches, and those of its cases on which the allocators can be compared."""

    def __init__(self, batches: Sequence[ProbeBatch], noun: str) -> None:
        self.noun = noun
        self.batches: dict[str, dict[_Key, ProbeBatch]] = defaultdict(dict)  # by allocator
        for b in batches:
            key = b.case.group, b.job.case, b.job.spec.size or 0, b.job.spec.budget or 0
            self.batches[b.allocator][key] = b
        self.common = common_ground(self.batches)
        # A case that was run with two budgets would count twice, so the larger stands for both.
        budget = max((key[3] for key in self.common), default=0)
        self.common = {key for key in self.common if key[3] == budget}

    def of(self, name: str) -> list[ProbeBatch]:
        """Return an allocator's batches of the common cases, or none unless it has them all."""
        own = self.batches.get(name, {})
        return [own[key] for key in sorted(self.common)] if self.common <= own.keys() else []

    def basis(self, figure: str) -> list[str]:
        if not self.common:
            return []
        classes, cases, sizes, (budget,) = (
            sorted(set(part)) for part in zip(*self.common, strict=True)
        )
        return [
            f"The share {figure} weighs these bug classes equally: {', '.join(classes)}. "
            f"{self.noun.capitalize()}s: {len(cases)}. "
            f"Sizes in bytes: {', '.join(map(str, sizes))}. "
            + f"Budget: {budget:,} allocations. " * bool(budget)
            + f"The intervals cover chance in the trials, not the choice of {self.noun}s."
        ]

    def warnings(self) -> list[str]:
        left_out = {key for own in self.batches.values() for key in own} - self.common
        cases = sorted({case for _, case, _, _ in left_out})
        if not cases:
            return []
        if any(budget for *_, budget in left_out):
            return [
                "Left out of the share defeated at some sizes or budgets, as not every allocator "
                f"ran them, or as a larger budget counts instead: {listed(cases)}."
            ]
        text = "Left out of protection at some or all sizes, as not every allocator ran them"
        return [f"{text}: {', '.join(cases)}."]


class Protection:
    def __init__(
        self, analyses: Sequence[ProtectAnalysis], names: AllocatorNames, rank_by: RankBy
    ) -> None:
        parts = {Part.PROBES: "probe", Part.PERSISTENT: "attacker"}
        self._pool = pool((b for a in analyses for part in parts for b in a.batches[part]), names)
        self._probes, self._attackers = (
            _Ground([b for b in self._pool.batches if b.job.spec.part is part], noun)
            for part, noun in parts.items()
        )
        lacking = bool(self._probes.common) and not self._attackers.common
        self.rank_by = RankBy.STOPPED if lacking else rank_by
        self._fell_back = self.rank_by is not rank_by
        self._methods = guards.of_batches(self._pool.batches)

    def basis(self) -> list[str]:
        lines = self._attackers.basis("defeated") + self._probes.basis("stopped")
        if self._pool.merged:
            lines.append(
                "Where several folders ran a probe in the same way, its trials are pooled."
            )
        return lines + ([] if guards.warnings(self._methods) else guards.notes(self._methods))

    def warnings(self) -> list[str]:
        fallback = (
            "These results lack the figure defeated, as no persistent attacker was run, so they "
            "are ranked by the share stopped. To add it, run `allocbench protect -b persistent`."
        )
        left_out = self._attackers.warnings() + self._probes.warnings()
        mixed = guards.warnings(self._methods)
        return [*[fallback] * self._fell_back, *mixed, *self._pool.warnings, *left_out]

    def fill(self, candidate: Candidate) -> None:
        candidate.rank_by = self.rank_by
        if probes := self._score(candidate, self._probes):
            candidate.stop_rate, candidate.rate = probes.stop_rate, probes.rate
        if attackers := self._score(candidate, self._attackers):
            candidate.defeated = attackers.rate
        if candidate.protection:
            by_class = scores(self._deciding.of(candidate.name), lambda batch: batch.case.group)
            candidate.classes = {
                name: (each.rate if self.rank_by is RankBy.DEFEATED else each.stop_rate).value
                for (name, _), each in by_class.items()
            }

    @property
    def _deciding(self) -> _Ground:
        return self._attackers if self.rank_by is RankBy.DEFEATED else self._probes

    def _score(self, candidate: Candidate, ground: _Ground) -> Score | None:
        if not (batches := ground.of(candidate.name)):
            if ground is self._deciding:
                ran = any(candidate.name in g.batches for g in (self._probes, self._attackers))
                where = f" on these {ground.noun}s" * ran
                candidate.gaps.append(f"protection not measured{where}")
            return None
        overall = score(batches)
        if overall.invalid:
            candidate.faults.append(
                f"no valid trial in {overall.invalid} of {overall.batches} {ground.noun} batches"
            )
        return overall if overall.invalid < overall.batches else None

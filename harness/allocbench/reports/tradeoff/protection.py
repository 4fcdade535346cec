"""The protection half of a ranking: scores over the probes that the allocators have in common."""

from collections import defaultdict
from collections.abc import Sequence

from allocbench.measure.names import AllocatorNames
from allocbench.measure.protect.analysis import ProbeBatch, ProtectAnalysis, score, scores
from allocbench.measure.trials.analysis import pool
from allocbench.model.protect import Part
from allocbench.reports.tradeoff.model import Candidate, common_ground


class Protection:
    def __init__(self, analyses: Sequence[ProtectAnalysis], names: AllocatorNames) -> None:
        self._pool = pool((b for each in analyses for b in each.batches[Part.PROBES]), names)
        # By allocator, and then by bug class, probe and size.
        self._batches: dict[str, dict[tuple[str, str, int], ProbeBatch]] = defaultdict(dict)
        for b in self._pool.batches:
            self._batches[b.allocator][b.case.group, b.job.case, b.job.spec.size or 0] = b
        self._common = common_ground(self._batches)

    def basis(self) -> list[str]:
        if not self._common:
            return []
        classes, probes, sizes = (sorted(set(part)) for part in zip(*self._common, strict=True))
        lines = [
            f"Protection weighs these bug classes equally: {', '.join(classes)}. "
            f"Probes: {len(probes)}. Sizes in bytes: {', '.join(map(str, sizes))}. "
            "The intervals cover chance in the trials, not the choice of probes."
        ]
        if self._pool.merged:
            lines.append(
                "Where several folders ran a probe in the same way, its trials are pooled."
            )
        return lines

    def warnings(self) -> list[str]:
        left_out = {key for own in self._batches.values() for key in own} - self._common
        probes = ", ".join(sorted({probe for _, probe, _ in left_out}))
        text = "Left out of protection at some or all sizes, as not every allocator ran them: "
        return self._pool.warnings + ([f"{text}{probes}."] if left_out else [])

    def fill(self, candidate: Candidate) -> None:
        own = self._batches.get(candidate.name, {})
        if not self._common or not self._common <= own.keys():
            candidate.gaps.append(f"protection not measured{' on these probes' * bool(own)}")
            return
        batches = [own[key] for key in sorted(self._common)]
        overall = score(batches)
        if overall.invalid:
            candidate.faults.append(
                f"no valid trial in {overall.invalid} of {overall.batches} probe batches"
            )
        if overall.invalid < overall.batches:
            candidate.stop_rate, candidate.rate = overall.stop_rate, overall.rate
            by_class = scores(batches, lambda batch: batch.case.group)
            candidate.classes = {name: s.stop_rate.value for (name, _), s in by_class.items()}

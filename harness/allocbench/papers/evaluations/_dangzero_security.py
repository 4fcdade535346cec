"""DangZero's section 6.1: six known bugs, and every case of Juliet's CWE-415 and CWE-416."""

from collections.abc import Iterator, Sequence

from allocbench.measure.protect.analysis import ProbeBatch
from allocbench.measure.protect.juliet.tree import WEAKNESSES, functional_variant
from allocbench.model.allocators import BASELINE
from allocbench.model.protect import Part
from allocbench.model.samples import Status
from allocbench.papers import published, workloads
from allocbench.papers.cells import case_kind, outcomes
from allocbench.papers.evidence import Evidence, Results
from allocbench.papers.model import PROTECT, REPLAY, Experiment, Piece, as_published, label
from allocbench.render.cells import counted, listed
from allocbench.render.report import Cell, Table

# The paper makes its claim both with and without alias reclaiming.
_SYSTEMS = (
    as_published("dangzero"),
    as_published("dangzero", "none", "watermark=0,reclaim_at_exit=0"),
)
CVES = Experiment((workloads.CVES,), _SYSTEMS[:1], REPLAY)
JULIET = Experiment((workloads.JULIET_TEMPORAL,), _SYSTEMS, PROTECT, open=True)


def _always_stopped(batch: ProbeBatch) -> bool:
    return batch.stop_rate is not None and batch.stop_rate.value == 1


def _verdict(data: Results, batches: Sequence[ProbeBatch]) -> str:
    own = [batch for batch in batches if batch.allocator in map(label, _SYSTEMS)]
    cases = {batch.job.case for batch in own}
    # A batch that is void for another reason than a false alarm shows nothing either way.
    judged = [b for b in own if b.counts.valid or b.sample.status is Status.FALSE_ALARM]
    if failed := sorted({batch.job.case for batch in judged if not _always_stopped(batch)}):
        return (
            f"The claim does not hold for our re-implementation. In {len(failed)} of "
            f"{len(cases)} cases it let the bug pass or raised a false alarm: {listed(failed)}."
        )
    covered = {batch.case.group for batch in own} == set(data.workload.benchmarks)
    if data.run.missing or len(judged) < len(own) or not covered:
        return "The claim is neither confirmed nor refuted, as some cases have no valid trial."
    flows = sorted({case.removeprefix(f"{functional_variant(case)}_") for case in cases})
    return (
        f"The claim holds for our re-implementation: it stopped all {len(cases)} cases in every "
        "trial, with and without reclaiming, and no good twin raised an alarm. The tree had these "
        f"flow variants built: {', '.join(flows)}."
    )


def _known_bugs(data: Results) -> Iterator[Piece]:
    printed, rows = published.read("dangzero")["bugs"], []
    for case, *_ in printed.rows:
        found = [data.replayed(case, name) for name in (BASELINE, data.label(_SYSTEMS[0]))]
        rows.append([Cell(case), case_kind(found[0]), *map(outcomes, found)])
    yield printed.beside("Known bugs", rows)


def evaluation(evidence: Evidence) -> Iterator[Piece]:
    if cves := evidence.get(CVES):
        yield from _known_bugs(cves)
    yield from _claim(evidence.need(JULIET))
    evidence.need(CVES)  # says why, if the bugs were not replayed


def _claim(data: Results) -> Iterator[Piece]:
    batches, rows = data.protection.batches[Part.JULIET], []
    for cwe in data.workload.benchmarks:
        for name in (*data.labels(), BASELINE):
            own = [b for b in batches if (b.case.group, b.allocator) == (cwe, name)]
            alarms = sum(batch.sample.status is Status.FALSE_ALARM for batch in own)
            counts = (len(own), sum(map(_always_stopped, own)), alarms)
            paper = "all, with no false alarm" if name in map(label, _SYSTEMS) else ""
            texts = (f"{cwe} {WEAKNESSES[cwe].title}", name, paper, *map(str, counts))
            rows.append(list(map(Cell, texts)))
    columns = ["weakness", "allocator", "paper", "cases", "stopped in every trial", "false alarms"]
    yield Table("Juliet's cases, beside DangZero, section 6.1", columns, rows, text_columns=3)
    yield _verdict(data, batches)
    if unconfirmed := data.protection.unconfirmed:
        yield (
            f"Not counted: {counted(len(unconfirmed), 'case')} in which valgrind found no such "
            f"error: {listed(sorted(unconfirmed))}."
        )

"""The report of a `protect` run."""

from collections import defaultdict
from collections.abc import Iterator

from allocbench.analyse import rates
from allocbench.execute import outcomes
from allocbench.kinds.protect import chart, games, layout, outside
from allocbench.kinds.protect.catalogue import GAME, LAYOUT, MODEL, OUTSIDE, PROBES
from allocbench.kinds.protect.matrix import Matrix
from allocbench.kinds.protect.planning import MODEL_LABEL
from allocbench.plan import Sample
from allocbench.render.report import Report
from allocbench.store import Run

_COLUMNS = ["probe", "size", "allocator", *rates.COLUMNS, "bug_class", "part", "status"]


def samples(run: Run) -> list[Sample]:
    """In the plan's order, each with its job's part and size and its case's description."""
    return [
        run.plan.cases[job.case] | job.spec | {"probe": job.case} | sample
        for job, sample in run.finished()
    ]


def _row(sample: Sample) -> Sample:
    name = games.name_of(sample) if sample["part"] == GAME else sample["case"]
    return sample | rates.columns(sample["metrics"]) | {"probe": name, "bug_class": sample["group"]}


def report(run: Run) -> Report:
    import pandas as pd  # not before now, so that its threads do not run beside the trials

    results, rounds = samples(run), run.plan.settings["rounds"]
    parts = defaultdict(list)
    for sample in results:
        parts[sample["part"]].append(sample)
    labels = [a.label for a in run.plan.allocators if a.label != MODEL_LABEL]
    rows = [_row(sample) for part in (PROBES, GAME, OUTSIDE) for sample in parts[part]]
    columns = _COLUMNS + ["own_rule"] * bool(parts[OUTSIDE])
    report = Report(
        title="What it stops",
        frame=pd.DataFrame(rows, columns=columns, dtype=object),
        tables=[],
        notes=list(_notes(run, results)),
        failed=any(sample["status"] != "ok" for sample in results),
        headline_last=True,
    )
    if parts[LAYOUT]:
        report.tables.append(layout.table(parts[LAYOUT], labels))
        report.data["layout"] = lambda: pd.DataFrame(layout.rows(parts[LAYOUT]), dtype=object)
    if parts[GAME]:
        report.tables.append(games.table(parts[GAME], labels, rounds))
        report.data["curves"] = lambda: pd.DataFrame(games.rows(parts[GAME] + parts[MODEL], rounds))
    if comparisons := [games.Comparison(sample, rounds) for sample in parts[MODEL]]:
        report.tables.append(games.model_table(comparisons))
    if parts[OUTSIDE]:
        report.tables.append(outside.table(parts[OUTSIDE], labels))
    if parts[PROBES]:
        report.tables += Matrix(parts[PROBES], labels).tables()
    report.figures = chart.figures(results, labels, rounds, comparisons)
    return report


def _notes(run: Run, results: list[Sample]) -> Iterator[str]:
    yield from outcomes.no_credit(results)
    if probes := [sample for sample in results if sample["part"] == PROBES]:
        yield (
            "Stopped is detected by the allocator or trapped by the bad access. Harmless is a run "
            "that went on with its victims intact, which padding or luck can bring about."
        )
        yield (
            f"Each probe and size had {probes[0]['trials']} trials, and means weigh them equally. "
            f"For counts and intervals: allocbench report {run.folder} --details"
        )
    if any(sample["part"] == MODEL for sample in results):
        yield (
            "The published formulas redraw the canary's place in every round and check it once a "
            "round. The design does neither, so expect the measurement to follow the simulation."
        )
    if foreign := [a.label for a in run.plan.allocators if a.library]:
        yield (
            f"Seeded by themselves: {', '.join(foreign)}. If one seeds from the clock, its trials "
            "are not independent and its intervals are too narrow."
        )

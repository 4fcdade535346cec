"""The overhead tables of a run."""

from collections import Counter, defaultdict
from dataclasses import replace

from allocbench.measure.cost.analysis import CostAnalysis, Estimate, Mean
from allocbench.model.cost import BenchmarkCase, Metric, Pass
from allocbench.model.samples import Status
from allocbench.render.cells import ABSENT, number, ratio_cell
from allocbench.render.report import Cell, Table
from allocbench.reports.common import status_cell
from allocbench.reports.cost import doubts, timing

START_UP_MARK = "*"
_COUNTER = "counter."


def row_names(analysis: CostAnalysis) -> dict[str, str]:
    return case_names(analysis.cases)


def marks(analysis: CostAnalysis, key: str, metric: str) -> str:
    """Return the signs that follow a case's name in a table or a chart of this metric."""
    return START_UP_MARK * analysis.is_start_up(key, metric) + doubts.mark(analysis, key, metric)


def case_names(cases: dict[str, BenchmarkCase]) -> dict[str, str]:
    """Name each case after its benchmark, and add only what tells it from the other cases."""
    several_suites = len({case.suite for case in cases.values()}) > 1
    several_sizes = len({case.size for case in cases.values()}) > 1
    several_threads = len({case.threads for case in cases.values() if case.threaded}) > 1
    names = {}
    for key, case in cases.items():
        parts = [
            f"{case.suite}/{case.benchmark}" if several_suites else case.benchmark,
            case.size if several_sizes else "",
            f"{case.threads}t" if several_threads and case.threaded else "",
            case.params_text,
        ]
        names[key] = " ".join(part for part in parts if part)
    return names


def mean_name(analysis: CostAnalysis, mean: Mean) -> str:
    several_suites = len({case.suite for case in analysis.cases.values()}) > 1
    siblings = Counter(other.suite for other in analysis.means if other.metric == mean.metric)
    name = f"{mean.suite} geomean" if several_suites else "geomean"
    return f"{name} {mean.threads}t" if siblings[mean.suite] > 1 else name


def _absolute(estimate: Estimate, unit: str) -> Cell:
    if estimate.status is not Status.OK:
        return status_cell(estimate.status)
    if estimate.value is None:
        return Cell("")
    if not unit and estimate.value == round(estimate.value):  # a count
        return Cell(f"{estimate.value:,.0f}")
    return Cell(f"{number(estimate.value)}{'' if unit == '%' else ' '}{unit}".strip())


def relative(estimate: Estimate, unit: str) -> Cell:
    return ratio_cell(estimate.ratio) if estimate.ratio else _absolute(estimate, unit)


def _cells(analysis: CostAnalysis, key: str, name: str) -> list[Cell]:
    """Return the baseline's value, and the cost of each other allocator against it."""
    metric = analysis.metrics[key][name]
    cells = [_absolute(analysis.estimates[key, analysis.baseline, name], metric.unit)]
    for label in analysis.others:
        estimate = analysis.estimates[key, label, name]
        cell = relative(estimate, metric.unit)
        # After a throughput, a bare 3× would read as three times as fast.
        inverted = estimate.ratio and metric.better == "higher"
        cells.append(replace(cell, text=f"{cell.text} cost") if inverted else cell)
    return cells


def _direction(analysis: CostAnalysis, metrics: list[Metric]) -> list[str]:
    inverted = any(metric.better == "higher" for metric in metrics) and analysis.has_ratios
    text = f"Where a higher figure is better, 2× cost means half of {analysis.baseline}'s figure."
    return [text] if inverted and analysis.others else []


def _table(analysis: CostAnalysis, title: str, metric: str, keys: list[str]) -> Table:
    names, others = row_names(analysis), analysis.others
    shown = {key: analysis.headline(key, metric) for key in keys}
    table = Table(title, ["benchmark", analysis.baseline, *others], [], name=metric)
    table.caption = _direction(analysis, [analysis.metrics[key][shown[key]] for key in keys])
    for key in keys:
        name = Cell(names[key] + marks(analysis, key, metric))
        table.rows.append([name, *_cells(analysis, key, shown[key])])
    for mean in analysis.means:
        if mean.metric == metric and mean.cases and others and set(mean.cases) <= set(keys):
            cells = [relative(mean.estimates[label], "") for label in others]
            table.footer.append([Cell(mean_name(analysis, mean)), Cell(""), *cells])
    return table


def _blocks(analysis: CostAnalysis, pass_: Pass) -> str:
    # A run that was interrupted, or that stopped by itself, has fewer blocks than it planned.
    specs = map(analysis.spec, analysis.samples)
    return _basis(analysis, max((spec.block for spec in specs if spec.pass_ is pass_), default=0))


def _basis(analysis: CostAnalysis, count: int) -> str:
    if analysis.run.emulated:
        ratios = f"ratio to {analysis.baseline}; " if analysis.has_ratios else ""
        return f"{ratios}emulated, so not a measure of cost"
    if count == 1:
        return f"ratio to {analysis.baseline}; 1 block, so no interval"
    return f"ratio to {analysis.baseline} and its 95% interval, {count} blocks"


def _group_table(analysis: CostAnalysis, title: str, rows: list[tuple[str, str]]) -> Table:
    """A row without any figure is left out, since the notes say why it is unavailable."""
    names, labels = row_names(analysis), [analysis.baseline, *analysis.others]
    rows = [
        (key, name)
        for key, name in rows
        if any(analysis.estimates[key, a, name].status is not Status.UNAVAILABLE for a in labels)
    ]
    compared = [(key, name) for key, name in rows if analysis.metrics[key][name].better]
    count = max((analysis.estimates[key, labels[0], name].n for key, name in compared), default=0)
    title = f"{title}: {_basis(analysis, count)}" if count else title
    table = Table(title, ["benchmark", "metric", *labels], [], key_columns=2, text_columns=2)
    table.caption = _direction(analysis, [analysis.metrics[key][name] for key, name in rows])
    for key, name in rows:
        short = name.rpartition(".")[2]
        table.rows.append([Cell(names[key]), Cell(short), *_cells(analysis, key, name)])
    return table


def counter_tables(analysis: CostAnalysis) -> list[Table]:
    """Return a table for each allocator that reports counters, since each has its own."""
    names, found = row_names(analysis), []
    for label in (analysis.baseline, *analysis.others):
        own: dict[str, dict[str, Cell]] = defaultdict(dict)
        for (key, owner, name), estimate in analysis.estimates.items():
            if owner == label and name.startswith(_COUNTER) and estimate.value is not None:
                own[name.removeprefix(_COUNTER)][key] = _absolute(estimate, "")
        rows = [[Cell(name), *(own[name].get(key, ABSENT) for key in names)] for name in own]
        title = f"Counters of {label}: totals over all processes, in the memory pass"
        columns = ["counter", *names.values()]
        found.append(Table(title, columns, rows, detail=True, name=f"counters {label}"))
    return found


def tables(analysis: CostAnalysis) -> list[Table]:
    keys = list(analysis.cases)
    timed, watched = _blocks(analysis, Pass.TIME), _blocks(analysis, Pass.MEMORY)
    method = timing.in_words(analysis, keys)
    scored = any(analysis.headline(key, "time") != "time" for key in keys)
    found = [
        _table(analysis, f"{'Time or score' if scored else 'Time'}: {timed}{method}", "time", keys),
        _table(analysis, f"Peak memory: {watched}", "memory", keys),
    ]
    if waiting := [key for key in keys if analysis.waiting_share(key)]:
        method = timing.in_words(analysis, waiting)
        found.append(_table(analysis, f"CPU time: {timed}{method}", "cpu", waiting))
    further, groups = defaultdict(list), defaultdict(list)
    for key, case in analysis.cases.items():
        for metric, declared in case.metrics.items():
            if declared.group:
                groups[declared.group].append((key, metric))
            elif declared.better and metric != analysis.headline(key, "time"):
                further[metric].append(key)
    found += [_table(analysis, f"{m}: {timed}", m, some) for m, some in further.items()]
    found += [_group_table(analysis, title, rows) for title, rows in groups.items()]
    return [table for table in (*found, *counter_tables(analysis)) if table.rows]

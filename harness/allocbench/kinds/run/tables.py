"""The overhead tables of a run."""

import math
from collections import Counter, defaultdict

from allocbench.allocators.catalogue import BASELINE
from allocbench.kinds.run import passes
from allocbench.kinds.run.summary import PENDING, Estimate, Mean, Summary
from allocbench.render.report import Cell, Table, Tone
from allocbench.suites.model import Case

START_UP_BELOW = {"time": 0.1, "memory": 1}
START_UP_MARK, NOISE_MARK = "*", "~"


def number(value: float) -> str:
    """Three significant digits or all the whole ones, and never an exponent."""
    value = value if abs(value) >= 1000 else float(f"{value:.3g}")
    digits = 2 - math.floor(math.log10(abs(value))) if value else 0
    return f"{value:,.{max(digits, 0)}f}"


def factor(value: float) -> str:
    return f"{value:.2f}" if value < 10 else number(value)


def row_names(summary: Summary) -> dict[str, str]:
    return case_names(summary.cases)


def case_names(cases: dict[str, Case]) -> dict[str, str]:
    """Each case's benchmark, with only what is needed to tell it from the others."""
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


def mean_name(summary: Summary, mean: Mean) -> str:
    several_suites = len({case.suite for case in summary.cases.values()}) > 1
    siblings = Counter(other.suite for other in summary.means if other.metric == mean.metric)
    name = f"{mean.suite} geomean" if several_suites else "geomean"
    return f"{name} {mean.threads}t" if siblings[mean.suite] > 1 else name


def is_start_up(summary: Summary, key: str, metric: str) -> bool:
    if summary.headline(key, metric) != metric:  # a score comes from the benchmark's own clock
        return False
    value = summary.estimates[key, BASELINE, metric].value
    return metric in START_UP_BELOW and value is not None and value < START_UP_BELOW[metric]


def _absolute(estimate: Estimate, unit: str) -> Cell:
    if estimate.status in (PENDING, "unavailable"):
        return Cell(estimate.status, tone="muted")
    if estimate.status != "ok":
        return Cell(estimate.status, tone="failed")
    if estimate.value is None:
        return Cell("")
    if not unit and estimate.value == round(estimate.value):  # a count
        return Cell(f"{estimate.value:,.0f}")
    return Cell(f"{number(estimate.value)}{'' if unit == '%' else ' '}{unit}".strip())


def relative(estimate: Estimate, unit: str) -> Cell:
    ratio = estimate.ratio
    if ratio is None:
        return _absolute(estimate, unit)
    text = f"{factor(ratio.value)}×"
    if ratio.low is None or ratio.high is None:
        return Cell(text)
    interval = f"{factor(ratio.low)}–{factor(ratio.high)}"
    if ratio.within_noise:
        return Cell(NOISE_MARK + text, interval)
    tone: Tone = "bad" if ratio.value > 1 else "good"
    return Cell(text, interval, tone)


def _table(summary: Summary, title: str, metric: str, keys: list[str]) -> Table:
    names, others = row_names(summary), summary.labels[1:]
    table = Table(title, ["benchmark", *summary.labels], [])
    for key in keys:
        unit = summary.metrics[key][summary.headline(key, metric)].unit
        mark = START_UP_MARK if is_start_up(summary, key, metric) else ""
        table.rows.append(
            [
                Cell(names[key] + mark),
                _absolute(summary.shown(key, BASELINE, metric), unit),
                *(relative(summary.shown(key, label, metric), unit) for label in others),
            ]
        )
    for mean in summary.means:
        if mean.metric == metric and mean.cases and others:
            cells = [relative(mean.estimates[label], "") for label in others]
            table.footer.append([Cell(mean_name(summary, mean)), Cell(""), *cells])
    return table


def _blocks(summary: Summary, pass_name: str) -> str:
    # Not the plan's settings: a run that stopped by itself has fewer blocks than they allow.
    specs = (job.spec for job in summary.run.plan.jobs.values())
    return _basis(summary, max(spec["block"] for spec in specs if spec["pass"] == pass_name))


def _basis(summary: Summary, count: int) -> str:
    if summary.run.emulated:
        ratios = f"ratio to {BASELINE}; " if summary.run.has_ratios else ""
        return f"{ratios}emulated, so not a measure of cost"
    if count == 1:
        return f"ratio to {BASELINE}; 1 block, so no interval"
    return f"ratio to {BASELINE} and its 95% interval, {count} blocks"


def _group_table(summary: Summary, title: str, rows: list[tuple[str, str]]) -> Table:
    names = row_names(summary)
    compared = [row for row in rows if summary.metrics[row[0]][row[1]].better]
    count = max((summary.estimates[key, BASELINE, name].n for key, name in compared), default=0)
    title = f"{title}: {_basis(summary, count)}" if count else title
    columns = ["benchmark", "metric", *summary.labels]
    table = Table(title, columns, [], key_columns=2, text_columns=2)
    for key, name in rows:
        unit = summary.metrics[key][name].unit
        first, *others = (summary.estimates[key, label, name] for label in summary.labels)
        cells = [_absolute(first, unit), *(relative(other, unit) for other in others)]
        table.rows.append([Cell(names[key]), Cell(name.rpartition(".")[2]), *cells])
    return table


def tables(summary: Summary) -> list[Table]:
    keys = list(summary.cases)
    timed, watched = _blocks(summary, passes.TIME), _blocks(summary, passes.MEMORY)
    scored = any(summary.headline(key, "time") != "time" for key in keys)
    found = [
        _table(summary, f"{'Time or score' if scored else 'Time'}: {timed}", "time", keys),
        _table(summary, f"Peak memory: {watched}", "memory", keys),
    ]
    further, groups = defaultdict(list), defaultdict(list)
    for key, case in summary.cases.items():
        for metric, declared in case.metrics.items():
            if declared.group:
                groups[declared.group].append((key, metric))
            elif declared.better and metric != summary.headline(key, "time"):
                further[metric].append(key)
    found += [_table(summary, f"{m}: {timed}", m, some) for m, some in further.items()]
    return found + [_group_table(summary, title, rows) for title, rows in groups.items()]

"""S2malloc (2024): figures 3, 5 and 6, and tables 2 to 11."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from allocbench.model.allocators import BASELINE
from allocbench.papers import drawing, published, workloads
from allocbench.papers.cells import overhead, ratio, value
from allocbench.papers.evaluations import _s2malloc_security as security
from allocbench.papers.evidence import Evidence, Results
from allocbench.papers.model import (
    Exhibit,
    Experiment,
    Paper,
    Piece,
    Scale,
    Workload,
    as_published,
    label,
)
from allocbench.render.cells import ABSENT
from allocbench.render.report import Cell, Table
from allocbench.reports import figures

_PRINTED = published.read("s2malloc")
_OURS = as_published("s2malloc")
_PAIR = (_OURS, "guarder-8bit=guarder:preset=s2malloc_paper")
_SETTINGS = {
    "0 Nearby": as_published("s2malloc", "nearby0", "nearby=0"),
    "4 Nearby": as_published("s2malloc", "nearby4", "nearby=4"),
    "4B Random": as_published("s2malloc", "4bit", "entropy_bits=4"),
    "12B Random": as_published("s2malloc", "12bit", "entropy_bits=12"),
    "50% Entropy": as_published("s2malloc", "offset50", "reserve_percent=50"),
}
_KIB = 1024  # in a MiB

_PARSEC = Experiment((workloads.PARSEC, workloads.APPS), _PAIR, stands_for="PARSEC", open=True)
_SPEC = replace(_PARSEC, workloads=(workloads.SPEC2017, workloads.APPS), stands_for="SPEC CPU2017")
_MICRO = replace(
    _PARSEC, workloads=(workloads.MIMALLOC_BENCH, workloads.QUICK), stands_for="mimalloc-bench"
)
_THREADS = replace(
    _PARSEC,
    workloads=(
        replace(workloads.PARSEC, name="parsec-threads", threads=(1, 4, 16)),
        workloads.QUICK,
    ),
)
_OPTIONS = Experiment(
    (workloads.PARSEC, workloads.FEW_APPS), (_OURS, *_SETTINGS.values()), suffix="s2malloc"
)
_CALLS = Experiment(
    (
        Workload(
            "calls",
            "the micro suite",
            (Scale("test", 0.1), Scale("small", 1.3), Scale("medium", 6), Scale("large", 14)),
            ("micro",),
        ),
    ),
    (*_PAIR, as_published("s2malloc", "fixed-canary", "canary=constant")),
    stands_for="glibc-simple",
    exact=False,
    open=True,
)
_WEB = Experiment(
    (
        Workload(
            "web",
            "Nginx and Lighttpd under wrk",
            workloads.web(2),
            ("nginx", "lighttpd"),
            ("single", "lighttpd"),
            ("--connections", "500"),
        ),
    ),
    _PAIR,
    stands_for="the same under ApacheBench",
    exact=False,
    open=True,
)
_REDIS = Experiment(
    (
        Workload(
            "redis",
            "Redis",
            (Scale("small", 1.8), Scale("medium", 9), Scale("large", 45)),
            ("redis",),
            ("list",),
        ),
    ),
    _PAIR,
    open=True,
)
_SQLITE = Experiment((workloads.APPS,), _PAIR, open=True)


def _named(allocator: str) -> Cell:
    """Name an allocator as the paper does, so that its row sorts under the paper's."""
    names = {label(_OURS): Cell("s2malloc"), label(_PAIR[1]): Cell("guarder", "8 bits")}
    return names.get(allocator, Cell(allocator))


def _macro(evidence: Evidence) -> Iterator[Piece]:
    found = {d.folder: d for d in map(evidence.get, (_SPEC, _PARSEC)) if d}
    rows = []
    for data in found.values() or [evidence.need(_PARSEC)]:
        labels = data.labels()
        costs = [data.means(metric, labels) for metric in ("time", "max_rss")]
        where = Cell(f"{data.workload.title}, {data.run.plan.arch}")
        rows += [[_named(a), where, *(overhead(each.get(a)) for each in costs)] for a in labels]
    yield _PRINTED["macro"].beside("Overheads on whole programs: geometric means", rows)
    yield "Memory is max_rss, as in the paper."


def _micro(evidence: Evidence) -> Iterator[Piece]:
    data = evidence.need(_MICRO)
    threads = max(case.threads for case in data.cost.cases.values())
    rows = [
        [
            _named(name),
            *(overhead(data.cost.overall(name, m)) for m in ("time", "max_rss")),
        ]
        for name in data.labels()
    ]
    title = f"Overheads on allocator benchmarks: geometric means, ours at {threads} threads"
    yield _PRINTED["micro"].beside(title, rows)


def _programs(evidence: Evidence) -> Iterator[Piece]:
    found = {d.folder: d for d in map(evidence.get, (_SPEC, _PARSEC)) if d}
    metrics = {"time": "run time", "max_rss": "memory"}
    for data in found.values() or [evidence.need(_PARSEC)]:
        cells = [(name, metric) for name in data.labels() for metric in metrics]
        rows = [
            [Cell(program), *(overhead(data.cost.shown(key, *cell)) for cell in cells)]
            for program, key in data.benchmarks().items()
        ]
        columns = ["program", *(f"{name}, {metrics[metric]}" for name, metric in cells)]
        yield Table(f"Overheads on each program of {data.workload.title}", columns, rows)
    yield "The paper's own figures for this table are not stored here. Table 4 has their means."


def _stress(metric: str, evidence: Evidence) -> Iterator[Piece]:
    data = evidence.need(_MICRO)
    labels = [data.label(allocator) for allocator in _PAIR]
    # The paper runs on every core, so each benchmark is shown at its most threads.
    cases = sorted(data.cost.cases.items(), key=lambda item: item[1].threads)
    keys = {case.benchmark: key for key, case in cases}
    rows = [
        [Cell(name), *(ratio(data.cost.shown(keys[name], a, metric)) for a in labels)]
        for name in data.benchmarks()
    ]
    rows.append([Cell("average"), *(ratio(data.cost.overall(a, metric)) for a in labels)])
    yield _PRINTED[f"each_{metric}"].beside("Ratios to glibc on each allocator benchmark", rows)
    yield "The paper's machine has 160 cores, so its threaded benchmarks meet far more contention."


def _options(evidence: Evidence) -> Iterator[Piece]:
    data = evidence.need(_OPTIONS)
    labels = data.labels(_SETTINGS.values())
    costs = [
        data.means(metric, labels, baseline=data.label(_OURS)) for metric in ("max_rss", "time")
    ]
    rows = [
        [Cell(name, text.partition(",")[2]), *(overhead(each.get(label(text))) for each in costs)]
        for name, text in _SETTINGS.items()
    ]
    yield _PRINTED["options"].beside("Change from the default settings", rows)
    yield (
        "The paper does not name this table's workload. It calls the allocation entropy 4 and 12 "
        "bytes beside a default of 8, which we take as bits. Ours is the ratio to s2malloc at "
        "the paper's defaults, block by block."
    )


def _served(
    data: Results, name: str, benchmark: str, metrics: dict[str, float]
) -> list[list[Cell]]:
    """`metrics` holds the factor that gives each one the paper's unit."""
    return [
        [
            *(Cell(name), _named(allocator)),
            *(
                value(data.estimate(benchmark, allocator, metric), factor)
                for metric, factor in metrics.items()
            ),
        ]
        for allocator in (*data.labels(), BASELINE)
    ]


def _servers(evidence: Evidence) -> Iterator[Piece]:
    data, metrics = evidence.need(_WEB), {"score": 1.0, "max_rss": _KIB, "latency_p50": 1}
    rows = _served(data, "Nginx", "single", metrics) + _served(
        data, "Lighttpd", "lighttpd", metrics
    )
    yield _PRINTED["servers"].beside("Web servers: a 613-byte page, 500 connections", rows)
    yield "wrk keeps its connections alive, so only the order of the allocators can be compared."


def _databases(evidence: Evidence) -> Iterator[Piece]:
    redis, sqlite = evidence.get(_REDIS), evidence.get(_SQLITE)
    rows = []
    if redis or not sqlite:
        served = _served(evidence.need(_REDIS), "Redis", "list", {"score": 1, "max_rss": _KIB})
        rows += [[*row, ABSENT] for row in served]
    for way in ("read", "write") if sqlite else ():
        metrics = {"score": 1.0, "max_rss": _KIB, "time": 1}
        rows += _served(evidence.need(_SQLITE), f"SQLite {way}", f"sqlite_{way}", metrics)
    printed = _PRINTED["databases"]
    wider = replace(
        printed, columns=[*printed.columns, "time (s)"], rows=[[*row, ""] for row in printed.rows]
    )
    yield wider.beside("Databases", rows)
    yield "SQLite runs a fixed script here, and not sqlite-bench, so it has a time and no rate."
    evidence.need(_REDIS)
    evidence.need(_SQLITE)


def _calls(evidence: Evidence) -> Iterator[Piece]:
    data = evidence.need(_CALLS)
    labels = [BASELINE, *data.labels()]
    yield figures.overhead(
        data.folder, ["malloc", "free"], absolute=True, allocators=labels, width="page"
    )
    yield (
        "The paper has 16, 128 and 1,024 bytes, and 1,000 MB of each, as the size large does. It "
        "prints no times for this figure, only that S2malloc's malloc is the slowest."
    )


def _threads(evidence: Evidence) -> Iterator[Piece]:
    data = evidence.need(_THREADS)
    counts = sorted({case.threads for case in data.cost.cases.values()})
    with figures.canvas("page", 2.2) as figure:
        titles = {"time": "Run time", "max_rss": "Memory (max_rss)"}
        for axes, (metric, title) in zip(figure.subplots(1, 2), titles.items(), strict=True):
            failed = []
            for name in data.labels():
                means = (mean for mean in data.cost.means if mean.metric == metric)
                points = {m.threads: cost for m in means if (cost := m.estimates[name].ratio)}
                drawing.curve(axes, name, points)
                failed += [name] * (len(points) < len(counts))
            drawing.mark_failures(axes, failed)
            drawing.log_ticks(axes, {count: str(count) for count in counts})
            axes.axhline(1, color="0.3", linewidth=0.6)
            axes.set(title=title, xlabel="Threads", ylabel=f"Ratio to {BASELINE}", ylim=(0, None))
        drawing.legend(figure, 4)
    yield figure
    yield (
        "Geometric means, with 95% intervals. The paper prints no numbers for this figure, only "
        "that both of S2malloc's overheads grow with the number of threads."
    )


PAPER = Paper(
    title="S2malloc",
    citation="Wang, Xu and Asokan. S2malloc: Statistically Secure Allocator for Use-After-Free "
    "Protection And More. 2024.",
    machine="Xeon E7-8870, 160 cores, and an AArch64 im4gn.4xlarge; Linux 5.15, Debian 11",
    differences=(
        "s2malloc-paper and guarder-8bit are our re-implementations, with the presets that give "
        "them as the paper ran them. That Guarder has 8 bits of entropy and no over-provisioning. "
        "-a s2malloc -a guarder adds both at their defaults.",
        "SlimGuard and DieHarder are not shipped. Add your builds with -a LABEL=LIBRARY.",
    ),
    experiments=(
        *(_PARSEC, security.GAMES, _MICRO, _CALLS, _THREADS, security.SPRAYS, security.CVES),
        *(_OPTIONS, _SQLITE, _REDIS, _WEB, _SPEC),
    ),
    exhibits=(
        Exhibit("figure 3", "protection and attack rates by size", security.by_size),
        Exhibit("table 2", "protection and attack rates by round", security.by_round),
        Exhibit("table 3", "known vulnerabilities", security.exploits),
        Exhibit("table 4", "overheads on whole programs", _macro),
        Exhibit("table 5", "overheads on allocator benchmarks", _micro),
        Exhibit("table 6", "the cost of other settings", _options),
        Exhibit("figure 5", "the time of a malloc and of a free", _calls),
        Exhibit("figure 6", "overheads by number of threads", _threads),
        Exhibit("table 7", "web servers", _servers),
        Exhibit("table 8", "databases", _databases),
        Exhibit("table 9", "overheads on each program", _programs),
        Exhibit("table 10", "run time on each allocator benchmark", partial(_stress, "time")),
        Exhibit("table 11", "memory on each allocator benchmark", partial(_stress, "max_rss")),
    ),
    omitted=("the AArch64 half of each result, unless this machine is one",),
)

"""S2malloc (2024): figures 3, 5 and 6, and tables 2 to 8."""

from collections.abc import Iterator
from dataclasses import replace

from allocbench.model.allocators import BASELINE
from allocbench.papers import drawing, published, workloads
from allocbench.papers.cells import overhead, value
from allocbench.papers.evaluations import _s2malloc_security as security
from allocbench.papers.evidence import Evidence, Results
from allocbench.papers.model import Exhibit, Experiment, Paper, Piece, Scale, Workload, label
from allocbench.render.cells import ABSENT
from allocbench.render.report import Cell
from allocbench.reports import figures

_PRINTED = published.read("s2malloc")
_OURS = "s2malloc"
_PAIR = (_OURS, "guarder-8bit=guarder:entropy_bits=8")  # as the paper set it
_SETTINGS = {
    "0 Nearby": "s2malloc-nearby0=s2malloc:nearby=0",
    "4 Nearby": "s2malloc-nearby4=s2malloc:nearby=4",
    "4B Random": "s2malloc-4bit=s2malloc:entropy_bits=4",
    "12B Random": "s2malloc-12bit=s2malloc:entropy_bits=12",
    "50% Entropy": "s2malloc-offset50=s2malloc:reserve_percent=50",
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
    (*_PAIR, "s2malloc-fixed-canary=s2malloc:canary=constant"),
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
    return Cell("guarder", "8 bits") if allocator == label(_PAIR[1]) else Cell(allocator)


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


def _options(evidence: Evidence) -> Iterator[Piece]:
    data = evidence.need(_OPTIONS)
    labels = data.labels(_SETTINGS.values())
    costs = [data.means(metric, labels, baseline=_OURS) for metric in ("max_rss", "time")]
    rows = [
        [Cell(name, text.partition(":")[2]), *(overhead(each.get(label(text))) for each in costs)]
        for name, text in _SETTINGS.items()
    ]
    yield _PRINTED["options"].beside("Change from the default settings", rows)
    yield (
        "The paper does not name this table's workload. It calls the allocation entropy 4 and 12 "
        "bytes beside a default of 8, which we take as bits. Ours is the ratio to the default "
        "s2malloc, block by block."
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
                points = {m.threads: ratio for m in means if (ratio := m.estimates[name].ratio)}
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
        "s2malloc and guarder are our re-implementations, at their defaults, which depart from the "
        "papers' designs. In timed runs guarder has 8 bits of entropy, as the paper set it. "
        "-a s2malloc:preset=paper -a guarder:preset=s2malloc_paper adds both as it evaluated them.",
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
    ),
    omitted=(
        "tables 9 to 11, which give the overheads of tables 4 and 5 for each benchmark",
        "the AArch64 half of each result, unless this machine is one",
    ),
)

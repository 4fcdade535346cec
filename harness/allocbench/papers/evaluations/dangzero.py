"""DangZero (CCS 2022): sections 6.1 and 6.6, table 3, and figures 5, 6 and 8 to 10."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from allocbench.model.allocators import BASELINE
from allocbench.model.cost import CostSample
from allocbench.papers import drawing, published, workloads
from allocbench.papers.cells import overhead, value
from allocbench.papers.evaluations import _dangzero_security as security
from allocbench.papers.evidence import Evidence, Results
from allocbench.papers.model import Exhibit, Experiment, Paper, Piece, Workload, as_published, label
from allocbench.render.cells import ABSENT
from allocbench.render.report import Cell
from allocbench.reports import figures

_PRINTED = published.read("dangzero")
_OURS = as_published("dangzero")
_BASE, _FULL = "dangzero-disabling", "dangzero-reclaiming"
_UNCOMPRESSED = "dangzero-uncompressed"
_STAGES = (
    as_published("dangzero", "aliasing", "revoke=0,zero=0,watermark=0,reclaim_at_exit=0"),
    as_published("dangzero", "disabling", "zero=0,watermark=0,reclaim_at_exit=0"),
    as_published("dangzero", "reclaiming"),
)
_WATERMARKS = {
    f"WM: {name.capitalize()}": as_published(
        "dangzero", name, f"watermark={mark},reclaim_at_exit=0,sample_every={{every}}"
    )
    for name, mark in {"none": "0", "low": "{low}", "high": "{high}"}.items()
}
_LOW = label(_WATERMARKS["WM: Low"])
_SATURATED = 256  # connections

_PARTS = Experiment(
    workloads.SPEC_OR_FEW_APPS,
    (*_STAGES, as_published("dangzero", "uncompressed", "compress=0")),
    suffix="dangzero",
    stands_for="SPEC CPU2006",
    serial=True,
)
_NGINX = Workload(
    "nginx-connections",
    "Nginx over loopback",
    workloads.web(3),
    ("nginx",),
    ("workers",),
    ("--connections", f"1,16,{_SATURATED}"),
    threads=(16,),
)
_SWEEP = Experiment((_NGINX,), (_OURS,), open=True)
_FORKLESS = Experiment(
    (
        Workload(
            "nginx-forkless",
            "Nginx in one process, over loopback",
            workloads.web(1),
            ("nginx",),
            ("single",),
            ("--connections", str(_SATURATED)),
        ),
    ),
    (_OURS,),
    open=True,
)
_APACHE = Experiment(
    (
        Workload(
            "apache-prefork",
            "Apache with a process for each connection, over loopback",
            workloads.web(1),
            ("apache",),
            ("prefork",),
            ("--connections", "176"),
        ),
    ),
    (_OURS,),
    open=True,
)
# The watermarks keep the paper's 1 to 8, and shrink with the run, so that it sees several reclaims.
_LOWS = (1500, 10_000, 30_000)
_GROWTH = Experiment(
    (
        replace(
            _NGINX,
            name="nginx-watermarks",
            scales=tuple(
                replace(scale, variables={"low": low, "high": 8 * low, "every": low // 4})
                for scale, low in zip(workloads.web(1), _LOWS, strict=True)
            ),
            flags=("--connections", str(_SATURATED)),
        ),
    ),
    tuple(_WATERMARKS.values()),
    once=True,
)


def _runtime(evidence: Evidence) -> Iterator[Piece]:
    printed, slowest, data = _PRINTED["runtime"], _PRINTED["slowest"], evidence.need(_PARTS)
    labels, systems = (
        data.labels(_STAGES),
        {"DangZero-base": _BASE, "DangZero-alias-reclaim": _FULL},
    )
    theirs = [
        figures.Published(
            printed.source, ours, {"SPEC CPU2006 geomean": printed.ratio(n, "overhead")}
        )
        for n, ours in systems.items()
    ]
    names = [row[0] for row in slowest.rows if row[0] in data.benchmarks()]
    if ratios := {name: slowest.ratio(name, "DangZero") for name in names}:
        theirs.append(figures.Published(slowest.source, _FULL, ratios))
    yield figures.overhead(data.folder, allocators=labels, published=theirs)
    costs = data.means("time", labels)
    rows = [[Cell(name, ours), overhead(costs.get(ours))] for name, ours in systems.items()]
    yield printed.beside("Run-time overhead: geometric means", rows)
    yield (
        "Each bar adds to the one before it, and the last has one forced reclaim at exit. The "
        "paper's bar for Kernel Mode Linux has no counterpart, and creating aliases cannot be "
        "told from using them."
    )


def _memory(evidence: Evidence) -> Iterator[Piece]:
    printed, data = _PRINTED["memory"], evidence.need(_PARTS)
    systems = {"DangZero-no-compression": _UNCOMPRESSED, "DangZero-with-compression": _FULL}
    labels = data.labels(systems.values())
    theirs = [
        figures.Published(
            printed.source, ours, {"SPEC CPU2006 geomean": printed.ratio(n, "overhead")}
        )
        for n, ours in systems.items()
    ]
    yield figures.overhead(data.folder, "memory", allocators=labels, published=theirs)
    costs = data.means("memory", labels)
    rows = [[Cell(name, ours), overhead(costs.get(ours))] for name, ours in systems.items()]
    yield printed.beside("Memory overhead: geometric means", rows)
    yield (
        "Our memory is the peak of resident pages, each counted once, and page tables. The paper "
        "adds the peaks of the two. Without compression a long run ends at the kernel's limit on "
        "mappings, and is then marked as failed."
    )


def _lost(data: Results, key: str, name: str) -> Cell:
    """The paper gives the throughput that was lost, which is 1 - 1/r for a cost ratio r."""
    return overhead(data.cost.shown(key, name, "time"), lambda ratio: 1 - 1 / ratio)


def _system(data: Results, name: str) -> Cell:
    return Cell("DangZero", name) if name == data.label(_OURS) else Cell(name)


def _at_most_connections(data: Results, setup: str) -> list[list[Cell]]:
    key = max(data.cost.cases, key=lambda key: int(data.cost.cases[key].params["connections"]))
    return [[_system(data, name), Cell(setup), _lost(data, key, name)] for name in data.labels()]


def _setups(evidence: Evidence) -> Iterator[Piece]:
    rows = _at_most_connections(evidence.need(_FORKLESS), "No fork")
    if production := evidence.get(_SWEEP):
        rows += _at_most_connections(production, "Production")
    yield _PRINTED["setups"].beside("The throughput that Nginx loses, with and without fork", rows)


def _apache(evidence: Evidence) -> Iterator[Piece]:
    rows = _at_most_connections(evidence.need(_APACHE), "176 connections")
    yield _PRINTED["apache"].beside("The throughput that Apache loses", rows)
    yield (
        "The paper switches off the caching in Apache's own allocator. Ours is an unchanged "
        "Apache, which seldom calls malloc, so it understates the cost."
    )


def _throughput(evidence: Evidence) -> Iterator[Piece]:
    data = evidence.need(_SWEEP)
    yield figures.scaling(data.folder, by="connections", allocators=[BASELINE, *data.labels()])
    rows = []
    for name in data.labels():
        for key, case in data.cost.cases.items():
            connections = Cell(case.params["connections"])
            rows.append([_system(data, name), connections, _lost(data, key, name)])
    yield _PRINTED["throughput"].beside("Nginx's throughput against the baseline's", rows)


def _aliases(sample: CostSample) -> list[tuple[float, float]]:
    """Return the allocations and alias pages at each moment, summed over the processes."""
    series, latest, points = sample.series, {}, []
    pairs = zip(series.get("allocations", ()), series.get("alias_pages", ()), strict=False)
    for (_, pid, allocations), (_, _, pages) in sorted(pairs, key=lambda pair: pair[0][0]):
        latest[pid] = (allocations, pages)
        points.append((sum(a for a, _ in latest.values()), sum(p for _, p in latest.values())))
    return points


def _growth(evidence: Evidence) -> Iterator[Piece]:
    data = evidence.need(_GROWTH)
    curves: dict[str, list[tuple[float, float]]] = defaultdict(list)
    curves |= {s.allocator: _aliases(s) for s in data.cost.samples if s.series}
    with figures.canvas("column", 2.4) as figure:
        axes = figure.subplots()
        for name in data.labels():
            xs, ys = ([point[n] / 1000 for point in curves[name]] for n in (0, 1))
            look = replace(figures.style(name), marker="").line
            axes.plot(xs, ys, label=name, **look)
        drawing.mark_failures(axes, (name for name in data.labels() if not curves[name]))
        axes.set(xlabel="Allocations (thousands)", ylabel="Alias pages (thousands)", ylim=(0, None))
        drawing.legend(figure, 2)
    yield figure
    options = {a.label: a.options for a in data.run.plan.allocators}
    ran = {name: label(text) for name, text in _WATERMARKS.items() if label(text) in options}
    rows = []
    for name, ours in ran.items():
        mark, peak = int(options[ours]["watermark"]), max((p for _, p in curves[ours]), default=0)
        rows.append([Cell(name), *(Cell(f"{n:,.0f}") if n else ABSENT for n in (mark, peak))])
    yield _PRINTED["aliases"].beside("Watermarks, and the alias space of all processes", rows)
    units = {"score": 1, "latency_p50": 1000, "latency_p99": 1000}
    rows = [
        [Cell(name), *(value(data.estimate("workers", a, m), f) for m, f in units.items())]
        for name, a in ({"Baseline": BASELINE} | ran).items()
    ]
    yield _PRINTED["watermarks"].beside("Nginx under each watermark; ours is a single run", rows)
    yield (
        "The paper's run lasts 10 minutes. Ours is shorter, so its watermarks are lower; each "
        "process has its own."
    )


def _footprint(evidence: Evidence) -> Iterator[Piece]:
    data = evidence.need(_GROWTH)
    yield figures.memory_over_time(data.folder, allocators=[BASELINE, *data.labels()])
    peak = data.estimate("workers", _LOW, "memory")
    rows = [[Cell("DangZero", _LOW), value(peak), overhead(peak)]]
    yield _PRINTED["footprint"].beside(
        "Nginx's memory at the low watermark; ours is its peak", rows
    )


PAPER = Paper(
    title="DangZero",
    citation="Gorter, Koning, Bos and Giuffrida. DangZero: Efficient Use-After-Free Detection via "
    "Direct Page Table Access. CCS 2022.",
    machine="a Core i7-6700 for SPEC and two Xeon Silver 4110 for Nginx, in a virtual machine "
    "with Kernel Mode Linux 4.0",
    differences=(
        "dangzero is DangZero-like: our re-implementation for a stock kernel. It makes system "
        "calls where the original writes page tables from ring 0, so its times are not DangZero's.",
        "The paper's Nginx has 16 workers and sends 64 bytes over a 100 Gbit/s link. Ours sends "
        "613 bytes over loopback, and shares the machine with its client.",
        "Oscar, MarkUs, MineSweeper and FFmalloc are not shipped. Their numbers are those that the "
        "paper measured.",
    ),
    experiments=(_PARTS, _GROWTH, _SWEEP, security.CVES, _FORKLESS, _APACHE, security.JULIET),
    exhibits=(
        Exhibit("section 6.1", "known bugs, and Juliet's cases", security.evaluation),
        Exhibit("figure 5", "run-time overhead, component by component", _runtime),
        Exhibit("figure 6", "memory overhead", _memory),
        Exhibit("figure 8", "Nginx's throughput by number of connections", _throughput),
        Exhibit("table 3", "Nginx with and without fork", _setups),
        Exhibit("figure 9", "the growth of the alias space", _growth),
        Exhibit("figure 10", "Nginx's memory over time", _footprint),
        Exhibit("section 6.6", "Apache's throughput", _apache),
    ),
    omitted=(
        "the cost of Kernel Mode Linux and of virtualisation, in sections 6.2 and 6.7",
        "figure 7, which runs SPEC CPU2017 as well as SPEC CPU2006",
        "tables 5 and 6, which give each SPEC benchmark's time in seconds",
    ),
)

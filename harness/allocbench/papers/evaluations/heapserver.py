"""Heap Server (ASPLOS 2006): figures 6, 7, 9 and 10."""

from collections.abc import Iterator
from dataclasses import replace

from allocbench.papers import drawing, published, workloads
from allocbench.papers.cells import overhead
from allocbench.papers.evidence import Evidence, Results
from allocbench.papers.model import PROFILE, Exhibit, Experiment, Paper, Piece, label
from allocbench.render.cells import ABSENT
from allocbench.render.report import Cell
from allocbench.render.text import printable
from allocbench.reports import figures

_PRINTED = published.read("heapserver")
_OURS = "heapserver"
_UNOBFUSCATED = "padding_bytes=0,recycle_window=1,recycle_minimum=1"
_COMPONENTS = {
    "Bitmap": f"heapserver-Bitmap=heapserver:mode=bitmap,{_UNOBFUSCATED}",
    "Bitmap+Obfus": "heapserver-Bitmap+Obfus=heapserver:mode=bitmap",
    "FullHS": _OURS,
}
_MODES = {"Unopt": "blocking", "NB": "nonblocking", "NB+BD": "bulk", "NB+BD+PA": "prealloc"}
_OPTIMISATIONS = {name: f"heapserver-{name}=heapserver:mode={m}" for name, m in _MODES.items()}
_OPTIMISATIONS["NB+BD+PA+Prot"] = _OURS
# The server's time: each counter's part of its name, and how it is shown.
_ACTIVITIES = {
    "allocate": ("allocation", "#0072B2", ""),
    "free": ("deallocation", "#E69F00", "//////"),
    "preallocate": ("pre-allocation", "#009E73", "......"),
    "other": ("other", "#CC79A7", "xxxxxx"),
    "waiting": ("waiting", "#DDDDDD", ""),
}

_COST = Experiment(
    workloads.SPEC_OR_APPS,
    tuple(_COMPONENTS.values()),
    stands_for="SPEC CPU2000 and eight allocation-intensive programs",
    exact=False,
)
_CENSUS = replace(_COST, allocators=(), verb=PROFILE, suffix="profile", follows=True)
_MESSAGES = replace(
    _COST,
    workloads=workloads.SPEC_OR_FEW_APPS,
    allocators=tuple(_OPTIMISATIONS.values()),
    suffix="heapserver",
)


def _requests(evidence: Evidence) -> Iterator[Piece]:
    printed, data = _PRINTED["requests"], evidence.need(_CENSUS)
    names = data.benchmarks()
    found = {name: data.profile.calls(key).requests_per_second for name, key in names.items()}
    rates = {name: rate for name, rate in found.items() if rate}
    with figures.canvas("column" if len(names) < 10 else "page", 2.5) as figure:
        axes = figure.subplots()
        heights = [rates.get(name, 0) for name in names]
        axes.bar(list(map(printable, names)), heights, **figures.style("glibc").bar)
        for (name, _), dashes in zip(printed.rows, (":", "--"), strict=True):
            level = printed.number(name, "requests per second")
            axes.axhline(
                level, ls=dashes, lw=0.8, color="#D55E00", label=f"{printed.source}: {name}"
            )
        drawing.mark_failures(axes, (name for name in names if name not in rates))
        axes.set(yscale="log", ylabel="Heap requests per second", ylim=(1, None))
        axes.yaxis.set_major_formatter("{x:,.0f}")
        axes.minorticks_off()
        axes.set_xticks(range(len(names)), map(printable, names), rotation=35, ha="right")
        drawing.legend(figure, 1)
    yield figure
    rows = [[Cell(name), Cell(f"{rate:,.0f}")] for name, rate in rates.items()]
    yield printed.beside("Allocations and deallocations per second, under glibc", rows)


def _overheads(data: Results, settings: dict[str, str], key: str) -> Iterator[Piece]:
    labels = data.labels(settings.values())
    yield figures.overhead(data.folder, allocators=labels)
    costs, where = data.means("time", labels), Cell(f"{data.workload.title}, geometric mean")
    rows = [[Cell(name), where, overhead(costs.get(label(a)))] for name, a in settings.items()]
    yield _PRINTED[key].beside("Run-time overhead", rows)


def _components(evidence: Evidence) -> Iterator[Piece]:
    yield from _overheads(evidence.need(_COST), _COMPONENTS, "components")
    yield f"Each adds to the one before it, and {_OURS} stands for the paper's FullHS."


def _optimisations(evidence: Evidence) -> Iterator[Piece]:
    yield from _overheads(evidence.need(_MESSAGES), _OPTIMISATIONS, "optimisations")
    yield (
        "NB is non-blocking communication, BD bulk deallocation and PA pre-allocation. "
        f"{_OURS} adds the protection of their pointers."
    )


def _occupancy(evidence: Evidence) -> Iterator[Piece]:
    data, shares = evidence.need(_COST), {}
    names = data.benchmarks()
    for name in names:
        found = (data.estimate(name, _OURS, f"counter.server_{part}_ns") for part in _ACTIVITIES)
        spent = [(estimate and estimate.value) or 0 for estimate in found]
        if total := sum(spent):
            shares[name] = [100 * part / total for part in spent]
    with figures.canvas("column" if len(names) < 10 else "page", 2.5) as figure:
        axes = figure.subplots()
        columns = [shares.get(name, [0] * len(_ACTIVITIES)) for name in names]
        for index, (activity, colour, hatch) in enumerate(_ACTIVITIES.values()):
            heights, below = [c[index] for c in columns], [sum(c[:index]) for c in columns]
            look = replace(figures.style(_OURS), colour=colour, hatch=hatch).bar
            axes.bar(range(len(names)), heights, bottom=below, label=activity, **look)
        drawing.mark_failures(axes, (name for name in names if name not in shares))
        axes.set_xticks(range(len(names)), map(printable, names), rotation=35, ha="right")
        axes.set(ylabel="The server's time (%)", ylim=(0, 100))
        drawing.legend(figure, 3)
    yield figure
    rows = [
        [Cell(name), Cell(f"{sum(shares[name][:-1]):.1f}%") if name in shares else ABSENT]
        for name in names
    ]
    yield _PRINTED["occupancy"].beside("The share of its time that the server is busy", rows)
    yield "Waiting includes spinning. The counters come from the run that measures memory."


PAPER = Paper(
    title="Heap Server",
    citation="Kharbutli, Jiang, Solihin, Venkataramani and Prvulovic. Comprehensively and "
    "Efficiently Protecting the Heap. ASPLOS 2006.",
    machine="two 2 GHz Xeons with two threads each, Linux 2.4.20",
    differences=(
        "heapserver is our re-implementation. Its server needs a CPU of its own, so a program "
        "that uses every CPU pays more than the paper's single-threaded ones did.",
        "It runs at its defaults, which pre-allocate larger blocks, cache sizes and poll. The "
        "paper's design does none of that, and so makes several times as many round trips. "
        "`allocbench run -a heapserver:preset=paper` measures that design.",
        "The paper's baseline is its own copy of Doug Lea's allocator 2.7.2. Ours is glibc, which "
        "has per-thread caches.",
    ),
    experiments=(_COST, _CENSUS, _MESSAGES),
    exhibits=(
        Exhibit("figure 6", "heap requests per second", _requests),
        Exhibit("figure 7", "run-time overhead, component by component", _components),
        Exhibit("figure 9", "run-time overhead with each optimisation", _optimisations),
        Exhibit("figure 10", "the server's occupancy", _occupancy),
    ),
    omitted=(
        "the real and the injected attacks of section 6.1",
        "figure 8, the cost of protecting the heap's records with mprotect",
    ),
)

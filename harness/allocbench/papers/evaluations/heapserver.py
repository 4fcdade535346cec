"""Heap Server (ASPLOS 2006): the attacks of section 6.1, and figures 6 to 10."""

from collections.abc import Iterator
from dataclasses import replace

from allocbench.model.allocators import BASELINE
from allocbench.model.protect import Part
from allocbench.papers import drawing, published, workloads
from allocbench.papers.cells import case_kind, outcomes, overhead
from allocbench.papers.evidence import Evidence, Results
from allocbench.papers.model import (
    PROFILE,
    PROTECT,
    REPLAY,
    Exhibit,
    Experiment,
    Paper,
    Piece,
    as_published,
)
from allocbench.render.cells import ABSENT
from allocbench.render.report import Cell
from allocbench.render.text import printable
from allocbench.reports import figures

_PRINTED = published.read("heapserver")
_OURS = as_published("heapserver")
_UNOBFUSCATED = "padding_bytes=0,recycle_window=1,recycle_minimum=1"
_COMPONENTS = {
    "Bitmap": as_published("heapserver", "Bitmap", f"mode=bitmap,{_UNOBFUSCATED}"),
    "Bitmap+Obfus": as_published("heapserver", "Bitmap+Obfus", "mode=bitmap"),
    "FullHS": _OURS,
}
_MODES = {"Unopt": "blocking", "NB": "nonblocking", "NB+BD": "bulk", "NB+BD+PA": "prealloc"}
_OPTIMISATIONS = {name: as_published("heapserver", name, f"mode={m}") for name, m in _MODES.items()}
_OPTIMISATIONS["NB+BD+PA+Prot"] = _OURS
_MPROTECT = {"Bitmap+Obfus+mprotect": as_published("heapserver", "mprotect", "mode=mprotect")}
# Our cases and probes for the paper's attacks.
_KNOWN_BUGS = {"WU-FTPD": "CVE-2001-0550", "Sudo": "CVE-2002-0184"}
_KERNELS = {
    "forcon": "forward_consolidation",
    "backon": "backward_consolidation",
    "funptr": "function_pointer_overwrite",
}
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
    serial=True,
)
_PAGES = replace(_MESSAGES, allocators=tuple(_MPROTECT.values()), suffix="mprotect")
_PROBES = Experiment((workloads.PROBES,), (_OURS,), PROTECT)
_CVES = Experiment((workloads.CVES,), (_OURS,), REPLAY)


def _attacks(evidence: Evidence) -> Iterator[Piece]:
    cves, probes, rows = evidence.need(_CVES), evidence.need(_PROBES), []
    for name, case in _KNOWN_BUGS.items():
        found = [cves.replayed(case, label) for label in (BASELINE, cves.label(_OURS))]
        rows.append([Cell(name, f"{case}, {case_kind(found[0]).text}"), *map(outcomes, found)])
    for name, probe in _KERNELS.items():
        own = [b for b in probes.protection.batches[Part.PROBES] if b.job.case == probe]
        by_allocator = {(b.job.spec.size, b.allocator): b for b in own}
        for size in dict.fromkeys(size for size, _ in by_allocator):
            batches = (by_allocator.get((size, a)) for a in (BASELINE, probes.label(_OURS)))
            rows.append([Cell(name, f"{size} bytes"), *map(outcomes, batches)])
    yield _PRINTED["attacks"].beside("Real and injected attacks", rows)
    yield (
        "Ours end at a marker value, and take over no control flow. A generic model has only the "
        "bug's class. Today's glibc makes checks that the paper's did not."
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
    rows = [[Cell(name), where, overhead(costs.get(data.label(a)))] for name, a in settings.items()]
    yield _PRINTED[key].beside("Run-time overhead", rows)


def _components(evidence: Evidence) -> Iterator[Piece]:
    yield from _overheads(evidence.need(_COST), _COMPONENTS, "components")
    yield "Each adds to the one before it, and the last is the paper's FullHS."


def _page_protection(evidence: Evidence) -> Iterator[Piece]:
    yield from _overheads(evidence.need(_PAGES), _MPROTECT, "mprotect")
    yield "The heap's records stay in the program, and are writable only during a call."


def _optimisations(evidence: Evidence) -> Iterator[Piece]:
    yield from _overheads(evidence.need(_MESSAGES), _OPTIMISATIONS, "optimisations")
    yield (
        "NB is non-blocking communication, BD bulk deallocation and PA pre-allocation. "
        "The last adds the protection of their pointers."
    )


def _occupancy(evidence: Evidence) -> Iterator[Piece]:
    data, shares = evidence.need(_COST), {}
    names, ours = data.benchmarks(), data.label(_OURS)
    for name in names:
        found = (data.estimate(name, ours, f"counter.server_{part}_ns") for part in _ACTIVITIES)
        spent = [(estimate and estimate.value) or 0 for estimate in found]
        if total := sum(spent):
            shares[name] = [100 * part / total for part in spent]
    with figures.canvas("column" if len(names) < 10 else "page", 2.5) as figure:
        axes = figure.subplots()
        columns = [shares.get(name, [0] * len(_ACTIVITIES)) for name in names]
        for index, (activity, colour, hatch) in enumerate(_ACTIVITIES.values()):
            heights, below = [c[index] for c in columns], [sum(c[:index]) for c in columns]
            look = replace(figures.style("heapserver"), colour=colour, hatch=hatch).bar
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
        "It runs with the preset that gives the paper's design. Its defaults also pre-allocate "
        "larger blocks, cache sizes and poll, and so make far fewer round trips.",
        "The paper's baseline is its own copy of Doug Lea's allocator 2.7.2. Ours is glibc, which "
        "has per-thread caches.",
    ),
    experiments=(_COST, _CENSUS, _PAGES, _PROBES, _CVES, _MESSAGES),
    exhibits=(
        Exhibit("section 6.1", "real and injected attacks", _attacks),
        Exhibit("figure 6", "heap requests per second", _requests),
        Exhibit("figure 7", "run-time overhead, component by component", _components),
        Exhibit("figure 8", "the cost of protecting the records with mprotect", _page_protection),
        Exhibit("figure 9", "run-time overhead with each optimisation", _optimisations),
        Exhibit("figure 10", "the server's occupancy", _occupancy),
    ),
    omitted=("the shares and sizes of heap requests that section 6.2 summarises",),
)

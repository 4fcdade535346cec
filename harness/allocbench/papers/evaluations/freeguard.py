"""FreeGuard (CCS 2017): figure 4, and tables 2 to 5."""

import statistics
from collections.abc import Iterator
from dataclasses import replace

from allocbench.model.allocators import BASELINE
from allocbench.papers import features, published, workloads
from allocbench.papers.cells import case_kind, outcomes, overhead, value
from allocbench.papers.evidence import Evidence
from allocbench.papers.model import (
    PROFILE,
    PROTECT,
    REPLAY,
    Exhibit,
    Experiment,
    Paper,
    Piece,
    Scale,
    Workload,
    as_published,
)
from allocbench.render.cells import ABSENT
from allocbench.render.report import Cell
from allocbench.reports import figures
from allocbench.reports.common import status_cell

_PRINTED = published.read("freeguard")
_OURS = as_published("freeguard")
_LARGE = 1 << 20
_OWN_APPLICATIONS = ["sqlite_write", "sqlite_read", "pbzip2"]
_CALLS = ("mmap", "munmap", "mprotect")

_COST = Experiment((workloads.PARSEC, workloads.APPS), (_OURS,), stands_for="PARSEC", open=True)
_CENSUS = replace(_COST, allocators=(), verb=PROFILE, suffix="profile", open=False, follows=True)
_SYSCALLS = replace(_COST, suffix="syscalls", flags=("--syscalls",), once=True, open=False)
_SERVICES = Experiment(
    (
        Workload(
            "services",
            "Apache and Memcached",
            (Scale("test", 2.7), Scale("small", 6), Scale("medium", 25), Scale("large", 100)),
            ("apache", "memcached"),
            ("threaded", "mixed"),
        ),
    ),
    (_OURS,),
    open=True,
)
# Without PARSEC, these are among the programs that stand in for it.
_APPLICATIONS = Experiment(
    (workloads.APPS,),
    (_OURS,),
    stands_for="SQLite's threadtest3 and pbzip2",
    exact=False,
    open=True,
)
_FEATURES = Experiment(
    (workloads.PROBES,),
    (_OURS, as_published("freeguard", "destroy", "destroy_on_free=1")),
    PROTECT,
    open=True,
)
_CVES = Experiment((workloads.CVES,), (_OURS,), REPLAY, open=True)


def _runtime(evidence: Evidence) -> Iterator[Piece]:
    printed, data = _PRINTED["runtime"], evidence.need(_COST)
    mean = {"the paper's geomean": printed.ratio("FreeGuard", "geometric mean")}
    theirs = figures.Published(printed.source, data.label(_OURS), mean)
    yield figures.overhead(data.folder, allocators=data.labels(), published=[theirs])
    costs = data.means("time", data.labels())
    rows = []
    for label in data.labels():
        own = (data.cost.estimates[key, label, "time"].ratio for key in data.cost.cases)
        ratios = [ratio.value if ratio else 0 for ratio in own]
        plain = Cell(f"{statistics.fmean(ratios) - 1:.1%}") if all(ratios) else ABSENT
        name = Cell("FreeGuard", label) if label == data.label(_OURS) else Cell(label)
        rows.append([name, overhead(costs.get(label)), plain])
    yield printed.beside("Run-time overhead", rows)
    if (programs := evidence.need(_APPLICATIONS)).folder != data.folder:
        yield figures.overhead(
            programs.folder, benchmarks=_OWN_APPLICATIONS, allocators=programs.labels()
        )
    services = evidence.need(_SERVICES)
    yield figures.overhead(services.folder, allocators=services.labels())
    yield "These are Apache (threaded) and Memcached (mixed), whose cost is in throughput."


def _features(evidence: Evidence) -> Iterator[Piece]:
    data = evidence.need(_FEATURES)
    yield features.table(data, _PRINTED["features"], [BASELINE, *data.labels()])
    yield features.RULE
    yield (
        "FreeGuard's canary is the last byte of the slot, so a short overflow reaches it only from "
        "a block that fills its slot: here, that of 255 bytes."
    )


def _programs(evidence: Evidence) -> Iterator[Piece]:
    data, census = evidence.need(_COST), evidence.get(_CENSUS)
    ours, rows = data.label(_OURS), []
    for name, key in data.benchmarks().items():
        timed, counts = data.estimate(name, BASELINE, "time"), [ABSENT, ABSENT]
        if census and key in census.profile.cases:
            calls = census.profile.calls(key)
            counts[0] = status_cell(calls.status)
            if calls.counts:
                totals = (calls.counts["allocations"], calls.larger_than(_LARGE))
                counts = [Cell(f"{total:,.0f}") for total in totals]
        peaks = (data.estimate(name, label, "max_rss") for label in (BASELINE, ours))
        rows.append([Cell(name), value(timed), *counts, *map(value, peaks)])
    yield _PRINTED["programs"].beside("Run time and allocations under glibc, and peak memory", rows)
    yield "Our memory is max_rss, as in the paper, in MiB. A large allocation is one over 1 MiB."
    both = (
        [data.cost.estimates[key, label, "max_rss"].value for label in (BASELINE, ours)]
        for key in data.cost.cases
    )
    pairs = [(base, own) for base, own in both if base and own]
    if pairs:
        total = sum(own for _, own in pairs) / sum(base for base, _ in pairs) - 1
        title = "Peak memory summed over the programs, against glibc"
        yield _PRINTED["memory"].beside(title, [[Cell("FreeGuard", ours), Cell(f"{total:.0%}")]])
    evidence.need(_CENSUS)  # says why, if the allocations were not counted


def _syscalls(evidence: Evidence) -> Iterator[Piece]:
    data = evidence.need(_SYSCALLS)
    labels = (BASELINE, data.label(_OURS))
    columns = [(label, f"syscalls.{call}") for label in labels for call in _CALLS]
    rows = [
        [
            Cell(name),
            *(value(data.estimate(name, a, m), whole=True) for a, m in columns),
        ]
        for name in data.benchmarks()
    ]
    table = _PRINTED["syscalls"].beside("System calls of the program and its allocator", rows)
    table.columns += [f"{name} madvise" for name in (BASELINE, "FreeGuard")]
    for row in table.rows:
        found = (data.estimate(row[0].text, label, "syscalls.madvise") for label in labels)
        ours = row[1].text == published.MEASURED
        row += [value(each, whole=True) if ours else ABSENT for each in found]
    yield table
    yield (
        "The paper's design makes its guard pages with mprotect. By default, freeguard uses "
        "madvise where the kernel has guard markers, so those calls are shown too."
    )


def _vulnerabilities(evidence: Evidence) -> Iterator[Piece]:
    printed, data = _PRINTED["vulnerabilities"], evidence.need(_CVES)
    rows = []
    for case, *_ in printed.rows:
        found = [data.replayed(case, label) for label in (BASELINE, data.label(_OURS))]
        rows.append([Cell(case), case_kind(found[0]), *map(outcomes, found)])
    yield printed.beside("Known vulnerabilities", rows)
    yield (
        "A model is a small program of ours with the bug's sizes and order of calls, where a "
        "generic one has only its class. The paper's mitigation includes any run that no longer "
        "crashes; ours is missed if a victim's marker was changed or leaked."
    )


PAPER = Paper(
    title="FreeGuard",
    citation="Silvestro et al. FreeGuard: A Faster Secure Heap Allocator. CCS 2017.",
    machine="two Xeon E5-2640, 16 cores, Linux 4.4.25, Ubuntu 16.04",
    differences=(
        "freeguard-paper is our re-implementation, with the preset that gives the paper's design. "
        "-a freeguard adds it at its defaults, which bound the growth of its heap.",
        "The paper's means are over 11 PARSEC programs on native inputs and 8 applications.",
        "DieHarder and OpenBSD's malloc are not shipped. Add your builds with -a LABEL=LIBRARY.",
    ),
    experiments=(_COST, _FEATURES, _CENSUS, _SYSCALLS, _CVES, _SERVICES, _APPLICATIONS),
    exhibits=(
        Exhibit("figure 4", "run time against glibc", _runtime),
        Exhibit("table 2", "security features", _features),
        Exhibit("table 3", "the programs, and their memory", _programs),
        Exhibit("table 4", "system calls", _syscalls),
        Exhibit("table 5", "known vulnerabilities", _vulnerabilities),
    ),
    omitted=(
        "Firefox, MySQL, Aget and Pfscan, in figure 4",
        "the eight applications in tables 3 and 4, unless the apps suite stands in for PARSEC",
    ),
)

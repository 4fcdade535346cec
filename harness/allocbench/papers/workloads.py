"""The workloads that the papers' experiments choose from.

The figures in each scale are rough. They only divide a budget, and reach no result.
"""

from dataclasses import replace

from allocbench.papers.model import Scale, Workload

# What a million allocations add, in seconds, by the start of an allocator's label.
_DEAR = {
    "dangzero": 2.8,
    "heapserver": 0.3,
    "heapserver-paper": 6,
    "heapserver-mprotect": 8,
    "heapserver-Unopt": 85,
    "heapserver-NB": 45,
    "heapserver-NB+BD+": 6,
}
_USUAL = 0.04


def seconds(scale: Scale, label: str, watched: bool) -> float:
    """Estimate one pass under one allocator. A pass that is `watched` measures memory."""
    known = [start for start in _DEAR if label.startswith(start)]
    calls = scale.millions * (_DEAR[max(known, key=len)] if known else _USUAL)
    if not watched:
        return scale.seconds + calls
    return 1.3 * scale.seconds + calls * (4 if label.startswith("dangzero") else 2)


PARSEC = Workload(
    "parsec",
    "PARSEC",
    (Scale("simsmall", 4, 2), Scale("", 25, 15), Scale("native", 900, 100)),
    ("parsec",),
    threads=(16,),
)
_SPEC = (Scale("test", 90, 30), Scale("train", 700, 200), Scale("ref", 6000, 1200))
SPEC2006 = Workload(
    "spec2006",
    "SPEC CPU2006",
    _SPEC,
    ("spec2006",),
    (
        *("400.perlbench", "401.bzip2", "403.gcc", "429.mcf", "433.milc", "444.namd"),
        *("445.gobmk", "447.dealII", "450.soplex", "453.povray", "456.hmmer", "458.sjeng"),
        *("462.libquantum", "464.h264ref", "470.lbm", "471.omnetpp", "473.astar"),
        *("482.sphinx3", "483.xalancbmk"),
    ),
)
SPEC2017 = Workload(
    "spec2017",
    "SPEC CPU2017",
    _SPEC,
    ("spec2017",),
    (
        *("600.perlbench_s", "602.gcc_s", "605.mcf_s", "619.lbm_s", "620.omnetpp_s"),
        *("623.xalancbmk_s", "625.x264_s", "631.deepsjeng_s", "638.imagick_s", "641.leela_s"),
        *("644.nab_s", "657.xz_s"),
    ),
)
MIMALLOC_BENCH = Workload(
    "mimalloc-bench",
    "mimalloc-bench",
    (Scale("short", 40, 500), Scale("full", 120, 2000)),
    ("mimalloc-bench",),
    (
        *("cfrac", "espresso", "barnes", "lean", "larson", "mstress", "rptest", "gs", "lua"),
        *("alloc-test", "sh6bench", "sh8bench", "xmalloc-test", "cache-scratch"),
        *("glibc-simple", "glibc-thread", "redis"),
    ),
)

# The three long programs are left out, since each costs as much as all of these together.
APPS = Workload(
    "apps",
    "the apps suite",
    (
        Scale("test", 0.9, 1.2),
        Scale("brief", 1.7, 3.6),
        Scale("small", 2.8, 7),
        Scale("medium", 14, 35),
        Scale("large", 70, 175),
    ),
    ("apps",),
    ("sqlite_write", "sqlite_read", "cxx", "python", "perl", "lua", "pbzip2"),
)
# For experiments with many settings: the four that allocate most often for their length.
FEW_APPS = replace(
    APPS,
    title="four programs of the apps suite",
    scales=(
        Scale("test", 0.4, 0.5),
        Scale("brief", 0.85, 1.5),
        Scale("small", 1.4, 3),
        Scale("medium", 7, 15),
        Scale("large", 35, 75),
    ),
    benchmarks=("sqlite_write", "sqlite_read", "perl", "lua"),
)
QUICK = Workload(
    "quick",
    "four programs of the quick suite",
    (Scale("test", 0.15), Scale("small", 2.6), Scale("medium", 13), Scale("large", 65)),
    ("quick",),
    ("churn", "trees", "strings", "server"),
    threads=(1, 4, 16),
)
INSTRUMENTED = Workload(
    "instrumented",
    "three programs that are built with the pass",
    (Scale("test", 0.2), Scale("small", 1), Scale("medium", 5), Scale("large", 25)),
    ("instrumented",),
)

# Single-threaded programs at large, for the papers that ran SPEC CPU2006 or an older one.
SPEC_OR_APPS = (SPEC2006, SPEC2017, APPS)
SPEC_OR_FEW_APPS = (SPEC2006, SPEC2017, FEW_APPS)


def web(cases: int) -> tuple[Scale, ...]:
    """Return the sizes of a web suite. `small` is left out, as more blocks of `test` gain more."""
    lengths = {"test": 2.4, "medium": 12.4, "large": 35.4}
    return tuple(Scale(size, length * cases) for size, length in lengths.items())


def trials(once: float, each: float, *counts: int) -> tuple[Scale, ...]:
    """Return a scale for each count of trials, from the fixed seconds and those for each trial."""
    return tuple(Scale(str(count), once + each * count) for count in counts)


# 40 bytes fill a glibc chunk, 255 end at a power-of-two slot's last byte, and 4,096 fill a page.
PROBES = Workload(
    "probes",
    "the probes",
    trials(6, 1.1, 2, 5, 10, 25, 100),
    benchmarks=("probes", "persistent", "layout"),
    flags=("--sizes", "40,255,4096"),
)
CVES = Workload("cves", "the CVE cases", trials(3.2, 0.9, 2, 5, 10, 30, 100))
JULIET_TEMPORAL = Workload(
    "juliet",
    "Juliet's CWE-415 and CWE-416",
    trials(0.25, 0.003, 3, 10),
    benchmarks=("CWE415", "CWE416"),
    juliet=True,
)

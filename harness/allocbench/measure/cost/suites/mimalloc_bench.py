"""mimalloc-bench, from a tree that the user has built.

The programs are started directly. Its bench.sh checks neither exit status nor output, writes into
the tree, and sends FLUSHALL and SHUTDOWN to whatever listens on Redis's default port.
"""

from dataclasses import replace
from pathlib import Path

from allocbench.base import elf, host
from allocbench.base.toml import Table
from allocbench.measure.cost.suites import commands
from allocbench.measure.cost.suites.manifest import Suite
from allocbench.measure.cost.suites.selection import Selection, SuiteRequest
from allocbench.model.cost import BenchmarkCase

_OWN_KEYS = (
    "needs",
    "absent",
    "max_threads",
    "thread_factor",
    "fixed_time",
    "fixed_size",
)


def select(suite: Suite, request: SuiteRequest) -> Selection:
    selection = Selection()
    for name in request.benchmarks:
        _add(selection, suite, name, request)
    chosen = {case.benchmark: suite.benchmarks[case.benchmark] for case in selection.cases}

    def marked(key: str) -> str:
        return ", ".join(name for name, table in chosen.items() if table.get(key, bool, False))

    if names := marked("fixed_time"):
        selection.notes.append(
            f"Run for a fixed time, so memory is not measured at equal work: {names}."
        )
    if request.size not in (None, suite.default_size) and (names := marked("fixed_size")):
        selection.notes.append(f"As long as this tree makes them, at any --size: {names}.")
    return selection


def _add(selection: Selection, suite: Suite, name: str, request: SuiteRequest) -> None:
    assert request.tree is not None
    table = suite.benchmarks[name]
    needs = _find_needs(table, request.tree)
    if needs is None:
        selection.skipped[name] = table.get("absent", str, "not built in this tree")
        return
    if reason := _why_not_for(request.arch, table, needs):
        selection.skipped[name] = reason
        return
    limit = table.count("max_threads", max(request.threads))
    for threads in (threads for threads in request.threads if threads > limit):
        selection.skipped[f"{name} at {threads} threads"] = f"its thread limit is {limit}"
    allowed = [threads for threads in request.threads if threads <= limit]
    if not allowed:
        return

    plain = replace(table, data={k: v for k, v in table.data.items() if k not in _OWN_KEYS})
    sizes = {size: variables | needs for size, variables in suite.sizes.items()}
    found = commands.select(
        replace(suite, benchmarks={name: plain}, sizes=sizes),
        replace(request, benchmarks=[name], threads=allowed),
    )
    selection.cases += [_adjusted(case, table) for case in found.cases]
    selection.files += found.files
    selection.skipped |= found.skipped


def _find_needs(table: Table, tree: Path) -> dict[str, str] | None:
    """Find each path that the benchmark needs. Of several versions, take the one built last."""
    needs = {}
    for placeholder, pattern in table.scalars("needs").items():
        matches = [path for path in tree.glob(pattern) if path.exists()]
        if not matches:
            return None
        needs[placeholder] = str(max(matches, key=lambda path: (path.stat().st_mtime, path)))
    return needs


def _why_not_for(arch: str, table: Table, needs: dict[str, str]) -> str:
    """Say why a benchmark cannot run on `arch`. Scripts and servers can run only natively."""
    header = elf.inspect(Path(needs["exe"])) if "exe" in needs and "load" not in table else None
    built_for = header.arch if header else host.arch()
    return "" if built_for == arch else f"it runs {built_for} programs, not {arch} ones"


def _adjusted(case: BenchmarkCase, table: Table) -> BenchmarkCase:
    threads = case.threads * table.count("thread_factor", 1)
    return replace(case, variables=case.variables | {"threads": str(threads)})

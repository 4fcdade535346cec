"""Which benchmarks of each suite could run here."""

from collections.abc import Iterator
from functools import partial

from allocbench.base import host
from allocbench.base.errors import UserError
from allocbench.cli.doctor import Finding, attempt
from allocbench.measure.cost.suites import manifest
from allocbench.measure.cost.suites.selecting import adapt
from allocbench.measure.cost.suites.selection import SuiteRequest


def _runnable(suite: manifest.Suite) -> str:
    names, tree = list(suite.benchmarks), suite.find_tree(None)
    request = SuiteRequest(names, None, [suite.default_threads], tree, host.arch())
    selection = adapt(suite, request)
    skipped = "; ".join(f"{name}: {reason}" for name, reason in selection.skipped.items())
    if not selection.cases:
        raise UserError(skipped)
    count = len({case.benchmark for case in selection.cases})
    return f"{count} of {len(names)} benchmarks" + (f" ({skipped})" if skipped else "")


def findings() -> Iterator[Finding]:
    for name, suite in manifest.shipped().items():
        yield attempt(f"suite {name}", partial(_runnable, suite))

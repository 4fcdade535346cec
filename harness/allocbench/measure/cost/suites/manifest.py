"""The part of suite.toml that is the same for every adapter."""

import os
import shlex
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from allocbench.base import paths, toml
from allocbench.base.errors import UserError, suggest, unknown
from allocbench.model.cost import SCORE, Metric, Output

_RESERVED_METRICS = ("time", "cpu", "memory", "max_rss", "lazy_free")
_ADDITIVE = ("defaults", "env", "files", "metrics", "params")


@dataclass(frozen=True)
class Suite:
    name: str
    description: str
    folder: Path
    adapter: str
    sizes: dict[str, dict[str, str]]  # each size's variables, smallest size first
    default_size: str
    default_threads: int
    timeout: float
    benchmarks: dict[str, toml.Table]  # read by the adapter
    tree: toml.Table | None  # for a suite that runs a tree which the user has built
    settings: toml.Table  # read by the adapter
    defaults: toml.Table  # already merged into each benchmark

    def find_tree(self, given: Path | None) -> Path | None:
        """Return the user's built tree, which --suite-dir or the suite's variable names."""
        if self.tree is None:
            return None
        variable, advice = self.tree.get("variable", str, ""), self.tree.get("help", str, "")
        chosen = given or os.environ.get(variable)
        if not chosen:
            ways = f"--suite-dir DIR or {variable}" if variable else "--suite-dir DIR"
            raise UserError(f"{self.name} needs a built tree, named by {ways}. {advice}".strip())
        root, marker = paths.expand(chosen).resolve(), self.tree.get("marker", str, ".")
        if not (root / marker).exists():
            why = f"it has no {marker}" if root.is_dir() else "there is no such folder"
            raise UserError(f"{root} is not the top of a {self.name} tree: {why}. {advice}".strip())
        return root


def _merged(base: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    """Lay `own` over `base`. Tables such as `params` are merged, and other keys are replaced."""
    merged = base | own
    for key in base.keys() & own.keys() & set(_ADDITIVE):
        if isinstance(base[key], dict) and isinstance(own[key], dict):
            merged[key] = _merged(base[key], own[key])
    return merged


def _extended(table: toml.Table) -> toml.Table:
    """Lay a table over the shipped one that its key `extends` names."""
    if "extends" not in table:
        return table
    bases = {path.stem: path for path in (paths.DATA / "workloads" / "loads").glob("*.toml")}
    base = _extended(toml.read(bases[table.choice("extends", bases)]))
    if "sizes" in table:
        base.data.pop("default_size", None)
    return replace(table, data=_merged(base.data, table.data))


def read(path: Path) -> Suite:
    table = _extended(toml.read(path)).allow(
        *("name", "description", "adapter", "default_size", "default_threads", "timeout"),
        *("sizes", "tree", "benchmarks", "settings", "extends", "defaults"),
    )
    folder = path.resolve().parent
    sizes = {name: table.table("sizes").scalars(name) for name in table.tables("sizes")}
    defaults = table.table("defaults")
    benchmarks = {
        name: replace(own, data=_merged(defaults.data, own.data))
        for name, own in table.tables("benchmarks").items()
    }
    if not benchmarks:
        raise table.error("benchmarks", "missing; add at least one [benchmarks.NAME] table")
    if "geomean" in benchmarks:
        raise table.error("benchmarks.geomean", "reports use that name; choose another")
    return Suite(
        name=table.get("name", str, folder.name if path.name == "suite.toml" else path.stem),
        description=table.get("description", str, ""),
        folder=folder,
        adapter=table.get("adapter", str, "commands"),
        sizes=sizes,
        default_size=table.choice("default_size", sizes or [""], next(iter(sizes), "")),
        default_threads=table.count("default_threads", 1),
        timeout=table.seconds("timeout", 3600),
        benchmarks=benchmarks,
        tree=table.table("tree").allow("variable", "marker", "help") if "tree" in table else None,
        settings=table.table("settings"),
        defaults=defaults,
    )


def shipped() -> dict[str, Suite]:
    suites = map(read, sorted((paths.DATA / "workloads").glob("*/suite.toml")))
    return {suite.name: suite for suite in suites}


def find(text: str) -> Suite:
    """Read a shipped suite by its name, or the user's own by its file or folder."""
    known, path = shipped(), paths.expand(text)
    if text in known:
        return known[text]
    if path.is_dir():
        return read(path / "suite.toml")
    if path.exists() or "/" in text or text.endswith(".toml"):
        return read(path)
    raise unknown("suite", text, known)


def read_words(table: toml.Table, key: str, command: object) -> list[str]:
    """A command is a list of words, or a string that is split as a shell would split it."""
    if isinstance(command, str):
        try:
            command = shlex.split(command)
        except ValueError as error:
            raise table.error(key, f"cannot be split into words: {error}") from None
        if operators := {"|", "<", ">", ">>", "&&", "||", ";", "2>&1"}.intersection(command):
            raise table.error(key, f"'{min(operators)}' needs a shell; write sh -c '...'")
    if not command or not isinstance(command, list) or not all(type(w) is str for w in command):
        raise table.error(key, 'must be a string or a list of strings, such as ["ls", "-l"]')
    return command


def read_outputs(benchmark: toml.Table) -> list[Output]:
    """Read a benchmark's `outputs`. By default stdout is compared, unless it carries figures."""
    if "outputs" not in benchmark:
        return [] if SCORE in benchmark or "metrics" in benchmark else [Output()]
    outputs = []
    for number, data in enumerate(benchmark.items("outputs", dict)):
        table = toml.Table(benchmark.path, f"{benchmark.prefix}outputs[{number}].", data)
        table.allow("source", "compare", "keep", "drop", "sort", "before")
        source = table.get("source", str, "stdout")
        parts = Path(source).parts
        if not parts or Path(source).is_absolute() or parts[-1] == "..":
            raise table.error("source", "give stdout, stderr or a file in the working folder")
        if any("**" in part and part != "**" for part in parts):
            raise table.error("source", "** must be a whole part of the path, as in out/**/*.txt")
        outputs.append(
            Output(
                source=source,
                compare=table.get("compare", bool, True),
                keep=table.pattern("keep", "", on_bytes=True),
                drop=table.pattern("drop", "", on_bytes=True),
                sort=table.get("sort", bool, False),
                before=table.get("before", str, ""),
            )
        )
    return outputs


def read_metrics(benchmark: toml.Table) -> dict[str, Metric]:
    """Read a benchmark's `score` and `metrics`. Each has a pattern that finds it in the output."""
    tables = benchmark.tables("metrics")
    for name in tables.keys() & {*_RESERVED_METRICS, SCORE}:
        raise benchmark.error(f"metrics.{name}", "allocbench uses that name; choose another")
    if SCORE in benchmark:
        tables = {SCORE: benchmark.table(SCORE)} | tables
    metrics = {}
    for name, table in tables.items():
        table.allow("pattern", "unit", "better")
        if name == SCORE or "better" in table:
            better = table.choice("better", ("lower", "higher"))
        else:
            better = ""
        metrics[name] = Metric(table.get("unit", str, ""), better, table.pattern("pattern"))
    return metrics


def check_size(suite: Suite, size: str | None) -> None:
    if size is not None and size not in suite.sizes:
        raise UserError(f"{suite.name} has no size '{size}'; {suggest(size, suite.sizes)}")

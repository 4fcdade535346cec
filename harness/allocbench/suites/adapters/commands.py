"""Benchmarks that are command lines, written out in the manifest. See docs/suites.md."""

import itertools
import os
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

from allocbench import host, paths
from allocbench.build.programs import Program
from allocbench.errors import suggest
from allocbench.manifests import template
from allocbench.manifests.toml import Table
from allocbench.suites.adapters import Request
from allocbench.suites.manifest import Suite, read_metrics, read_outputs
from allocbench.suites.model import LATE_VARIABLES, Case, Selection, Step

_KEYS = (
    *("description", "sources", "flags", "command", "commands", "setup", "stdin", "cwd", "env"),
    *("params", "timeout", "exit_status", "exempt", "outputs", "score", "metrics", "package"),
)


def select(suite: Suite, request: Request) -> Selection:
    suite.settings.allow()
    selection = Selection()
    for name in request.benchmarks:
        table = suite.benchmarks[name].allow(*_KEYS)
        cases = _cases(suite, name, table, request)
        executables = dict(_executable(case, step) for case in cases for step in case.steps)
        if missing := [word for word, path in executables.items() if path is None]:
            package = table.get("package", str, "")
            remedy = f"; install the package {package}" if package else ""
            selection.skipped[name] = f"{missing[0]} was not found{remedy}"
            continue
        if "sources" in table:
            selection.programs[cases[0].program] = _program(suite, table)
        elif request.arch != host.arch() and not request.tree:
            selection.skipped[name] = f"it runs this machine's programs, not {request.arch} ones"
            continue
        selection.cases += cases
        selection.files += [paths.portable(Path(path)) for path in executables.values() if path]
    return selection


def _program(suite: Suite, table: Table) -> Program:
    sources = [suite.folder / name for name in table.items("sources", str)]
    if not sources:
        raise table.error("sources", "name at least one C or C++ file")
    for source in sources:
        if not source.is_file():
            raise table.error("sources", f"{source} does not exist")
    return Program([paths.portable(source) for source in sources], table.items("flags", str))


def _executable(case: Case, step: Step) -> tuple[str, str | None]:
    """A step's program and its path: None if it is missing, empty if only a run can tell."""
    known = case.variables | {"here": str(paths.locate(case.here))}
    if template.names(step.argv[0]) - known.keys():
        return step.argv[0], ""
    word = template.expand(step.argv[0], known)
    if "/" in word and not Path(word).is_absolute():
        return word, ""
    return word, shutil.which(word, path=case.env.get("PATH", os.environ.get("PATH")))


def _words(table: Table, key: str, command: object) -> list[str]:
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


def _steps(table: Table) -> list[Step]:
    if "command" in table and "commands" in table:
        raise table.error("commands", "give either command or commands, not both")
    key = "commands" if "commands" in table else "command"
    measured = table.get(key, list) if key == "commands" else [table.data.get(key)]
    stdin = table.get("stdin", str, "")
    steps = [Step(_words(table, key, command), stdin) for command in measured or [None]]
    if "setup" in table:
        steps.insert(0, Step(_words(table, "setup", table.data["setup"]), measured=False))
    return steps


def _parameter_sets(table: Table) -> list[dict[str, str]]:
    params, choices = table.table("params"), {}
    for name, value in params.data.items():
        values = value if isinstance(value, list) else [value]
        if not values or not all(type(item) in (str, int, float) for item in values):
            raise params.error(name, "must be a string, a number or a list of those")
        choices[name] = list(dict.fromkeys(map(str, values)))
    return [dict(zip(choices, one, strict=True)) for one in itertools.product(*choices.values())]


def _placeholders(table: Table, case: Case, known: set[str]) -> set[str]:
    """The placeholders that a case uses, all of which must be known."""
    texts = [("cwd", case.cwd), *((f"env.{name}", value) for name, value in case.env.items())]
    for step in case.steps:
        texts += [("command" if step.measured else "setup", word) for word in step.argv]
        texts.append(("stdin", step.stdin))
    used = set()
    for key, text in texts:
        for name in sorted(template.names(text) - known):
            raise table.error(key, f"unknown placeholder {{{name}}}; {suggest(name, known)}")
        used |= template.names(text)
    return used


def _cases(suite: Suite, name: str, table: Table, request: Request) -> list[Case]:
    size = request.size or suite.default_size
    variables = suite.sizes.get(size, {}) | {"size": size}
    if request.tree:
        variables["tree"] = str(request.tree)
    base = Case(
        suite=suite.name,
        benchmark=name,
        steps=_steps(table),
        size=size,
        here=paths.portable(suite.folder),
        program=f"{suite.name}/{name}" if "sources" in table else "",
        cwd=table.get("cwd", str, "{scratch}"),
        env=table.scalars("env"),
        timeout=table.positive("timeout", suite.timeout),
        exit_status=table.get("exit_status", int, 0),
        exempt=table.items("exempt", str),
        outputs=read_outputs(table),
        metrics=read_metrics(table),
    )
    parameter_sets = _parameter_sets(table)
    known = {*variables, *parameter_sets[0], *LATE_VARIABLES, "threads"}
    if not base.program:
        known.remove("program")
    threaded = "threads" in _placeholders(table, base, known)
    return [
        replace(
            base,
            threads=threads,
            threaded=threaded,
            params=params,
            variables=variables | params | {"threads": str(threads)},
        )
        for params in parameter_sets
        for threads in (request.threads if threaded else [1])
    ]

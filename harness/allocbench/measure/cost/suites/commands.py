"""Benchmarks that are command lines, written out in the manifest. See docs/suites.md."""

import itertools
import math
from dataclasses import replace
from pathlib import Path

from allocbench.allocators import specs
from allocbench.base import paths, target, template
from allocbench.base.errors import UserError, suggest
from allocbench.base.toml import Table
from allocbench.build import extras
from allocbench.measure.cost.suites.manifest import Suite, read_metrics, read_outputs, read_words
from allocbench.measure.cost.suites.selection import Selection, SuiteRequest
from allocbench.measure.cost.suites.servers import manifest as servers
from allocbench.model.cost import LATE_VARIABLES, BenchmarkCase, Driver, Step
from allocbench.model.plan import Program

MOST_CASES = 100_000
_KEYS = (
    *("description", "sources", "flags", "command", "commands", "setup", "stdin", "cwd", "env"),
    *("params", "timeout", "exit_status", "exempt", "outputs", "score", "metrics", "package"),
    *("files", "llvm_pass", *servers.KEYS),
)


def select(suite: Suite, request: SuiteRequest) -> Selection:
    suite.settings.allow()
    suite.defaults.allow(*_KEYS)
    selection = Selection()
    for name in request.benchmarks:
        table = suite.benchmarks[name].allow(*_KEYS)
        cases = _cases(suite, name, request, selection)
        executables = dict(_executable(case, argv[0]) for case in cases for argv in _commands(case))
        if missing := [word for word, path in executables.items() if path is None]:
            selection.skipped[name] = f"{missing[0]} was not found{_remedy(table, missing[0])}"
            continue
        if "sources" in table:
            program = _program(suite, table)
            if program.llvm_pass and (why := extras.why_no_pass()):
                selection.skipped[name] = why
                continue
            selection.programs[cases[0].program] = program
        elif "llvm_pass" in table:
            raise table.error("llvm_pass", "needs `sources` to build")
        elif request.arch != target.arch() and not request.tree:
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
    portable = [paths.portable(source) for source in sources]
    return Program(portable, table.items("flags", str), _llvm_pass(table))


def _llvm_pass(table: Table) -> str:
    if not (name := table.get("llvm_pass", str, "")):
        return ""
    try:
        return paths.portable(extras.pass_folder(specs.parse(name)))
    except UserError as error:
        raise table.error("llvm_pass", str(error)) from error


def _commands(case: BenchmarkCase) -> list[list[str]]:
    commands = [step.argv for step in case.steps]
    if server := case.details.server:
        questions = [question.command for question in (server.ready, server.served) if question]
        commands += filter(None, [server.load, server.warm_up, *questions])
    return commands


def _remedy(table: Table, program: str) -> str:
    loads = "load" in table and read_words(table, "load", table.data["load"])[0] == program
    package = table.get("load_package" if loads else "package", str, "")
    return f"; install the package {package}" if package else ""


def _executable(case: BenchmarkCase, word: str) -> tuple[str, str | None]:
    """Return a command's program and its path: None if it is missing, "" if only a run can tell."""
    known = case.variables | {"here": str(paths.locate(case.here))}
    if template.names(word) - known.keys():
        return word, ""
    word = template.expand(word, known)
    if "/" in word and not Path(word).is_absolute():
        return word, ""
    if case.driver is Driver.SERVER and word == case.steps[-1].argv[0]:
        word = servers.locate(word, case.env)
    return word, target.which(word, path=case.env.get("PATH"))


def _steps(table: Table) -> list[Step]:
    if "command" in table and "commands" in table:
        raise table.error("commands", "give either command or commands, not both")
    key = "commands" if "commands" in table else "command"
    measured = table.get(key, list) if key == "commands" else [table.data.get(key)]
    stdin = table.get("stdin", str, "")
    steps = [Step(read_words(table, key, command), stdin) for command in measured or [None]]
    if "setup" in table:
        steps.insert(0, Step(read_words(table, "setup", table.data["setup"]), measured=False))
    return steps


def _files(table: Table) -> dict[str, str]:
    files = table.table("files")
    for name in files.data:
        if Path(name).is_absolute() or ".." in Path(name).parts or not Path(name).name:
            raise files.error(name, "must name a file within the scratch folder")
    return {name: files.get(name, str) for name in files.data}


def _parameters(table: Table, given: dict[str, list[str]]) -> dict[str, list[str]]:
    """Return the values of each of a benchmark's `params`, unless a flag has given others."""
    params, choices = table.table("params"), {}
    for name, value in params.data.items():
        values = value if isinstance(value, list) else [value]
        if not values or not all(type(item) in (str, int, float) for item in values):
            raise params.error(name, "must be a string, a number or a list of those")
        choices[name] = list(dict.fromkeys(map(str, given.get(name, values))))
    return choices


def _thread_counts(table: Table, declared: list[str], request: SuiteRequest) -> list[int]:
    """A manifest's own `threads` are thread counts like any other, and --threads replaces them."""
    if not declared or "threads" in request.params:
        return request.threads
    if not all(text.isdecimal() and int(text) > 0 for text in declared):
        raise table.error("params.threads", "thread counts must be whole numbers from 1")
    return list(map(int, declared))


def _environment(table: Table) -> dict[str, str]:
    env = table.scalars("env")
    for name in (name for name in env if not name or "=" in name):
        raise table.error(f"env.{name}", "cannot be the name of a variable")
    return env


def _placeholders(table: Table, case: BenchmarkCase, known: set[str]) -> set[str]:
    """Return the placeholders that a case uses, and refuse any that is not known."""
    if case.driver is Driver.SERVER:
        known = known | set(servers.VARIABLES)
    used = set()
    for key, text in case.texts():
        for name in sorted(template.names(text) - known):
            raise table.error(key, f"unknown placeholder {{{name}}}; {suggest(name, known)}")
        used |= template.names(text)
    if case.driver is Driver.SERVER and "port" not in table and not used & {"port", "socket"}:
        raise table.error("command", "must listen on {port} or {socket}, unless you give `port`")
    return used


def _cases(
    suite: Suite, name: str, request: SuiteRequest, selection: Selection
) -> list[BenchmarkCase]:
    table = suite.benchmarks[name]
    size = request.size or suite.default_size
    variables = suite.sizes.get(size, {}) | {"size": size}
    if request.tree:
        variables["tree"] = str(request.tree)
    base = BenchmarkCase(
        suite=suite.name,
        benchmark=name,
        steps=_steps(table),
        size=size,
        here=paths.portable(suite.folder),
        program=f"{suite.name}/{name}" if "sources" in table else "",
        cwd=table.get("cwd", str, "{scratch}"),
        env=_environment(table),
        files=_files(table),
        timeout=table.seconds("timeout", suite.timeout),
        exit_status=table.get("exit_status", int, 0),
        exempt=table.items("exempt", str),
        outputs=read_outputs(table),
        metrics=read_metrics(table),
    )
    base = servers.attach(table, base)
    choices = _parameters(table, request.params)
    declared = choices.pop("threads", [variables["threads"]] if "threads" in variables else [])
    filled_in = {*LATE_VARIABLES, *(servers.VARIABLES if base.details.server else ())}
    for key in sorted(filled_in & {*variables, *choices}):
        raise table.error("params", f"allocbench fills in {{{key}}} itself; choose another name")
    known = {*variables, *choices, *LATE_VARIABLES, "threads"}
    if not base.program:
        known.remove("program")
    used = _placeholders(table, base, known)
    counts = _thread_counts(table, declared, request) if "threads" in used else [1]
    if len(selection.cases) + len(counts) * math.prod(map(len, choices.values())) > MOST_CASES:
        raise table.error("params", f"their combinations make more than {MOST_CASES:,} cases")
    for key, values in (choices | {"threads": declared}).items():
        if len(values) > 1 and key not in used:
            selection.notes.append(
                f"Nothing in {name} uses {{{key}}}, so its values change nothing."
            )
    return [
        replace(
            base,
            threads=threads,
            threaded="threads" in used,
            params=params,
            variables=variables | params | {"threads": str(threads)},
        )
        for values in itertools.product(*choices.values())
        for params in [dict(zip(choices, values, strict=True))]
        for threads in counts
    ]

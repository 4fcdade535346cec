"""Turns the flags that say what to run into cases."""

import os
import stat
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

from allocbench.base import paths, target, template
from allocbench.base.errors import UserError, unknown
from allocbench.measure.cost.suites import commands, manifest, mimalloc_bench, parsec
from allocbench.measure.cost.suites.selection import Selection, SuiteRequest
from allocbench.measure.cost.suites.spec import adapter as spec
from allocbench.model.cost import BenchmarkCase, Driver, Output, Step

DEFAULT_SUITE = "quick"
# By the `adapter` key of a suite.toml.
_ADAPTERS = {
    "commands": commands.select,
    "mimalloc-bench": mimalloc_bench.select,
    "parsec": parsec.select,
    "spec": spec.select,
}


@dataclass(frozen=True)
class WorkloadOptions:
    """The flags that `run` and `profile` share."""

    suites: tuple[str, ...] = ()
    suite_dir: Path | None = None
    suite_config: str | None = None
    benchmarks: tuple[str, ...] = ()
    size: str | None = None
    threads: list[int] | None = None
    connections: list[int] | None = None
    timeout: float | None = None
    output_check: bool = True
    exempt: tuple[str, ...] = ()
    stdin: Path | None = None
    generate_inputs: bool = False
    command: tuple[str, ...] = ()


def adapt(suite: manifest.Suite, request: SuiteRequest) -> Selection:
    if suite.adapter not in _ADAPTERS:
        raise unknown("adapter", suite.adapter, _ADAPTERS)
    return _ADAPTERS[suite.adapter](suite, request)


def select(options: WorkloadOptions, arch: str) -> Selection:
    """Return at least one case. The notes say what was skipped."""
    selection = _from_command(options) if options.command else _from_suites(options, arch)
    by_reason = defaultdict(list)
    for name, reason in selection.skipped.items():
        by_reason[reason].append(name)
    skipped = [f"Skipped {', '.join(names)}: {reason}." for reason, names in by_reason.items()]
    if not selection.cases:
        raise UserError(f"nothing can be run. {' '.join(skipped)}")
    if options.generate_inputs and not any(case.details.build for case in selection.cases):
        raise UserError("--generate-inputs needs --suite parsec")
    if options.connections and not any("connections" in case.params for case in selection.cases):
        raise UserError("--connections needs a benchmark with `connections` among its params")
    if target.cpus() == 1 and any(case.driver is Driver.SERVER for case in selection.cases):
        selection.notes.append("There is one CPU here, so a server and its client share it.")
    cases = [_adjusted(case, options) for case in selection.cases]
    if stdin := options.stdin or (_redirected_input(selection.notes) if options.command else None):
        cases = [_fed(case, stdin.absolute()) for case in cases]
        selection.needs.append(str(stdin.absolute()))
    return replace(selection, cases=cases, notes=skipped + selection.notes)


def _redirected_input(notes: list[str]) -> Path | None:
    """Return the file that our own standard input comes from, if every sample can read it anew."""
    try:
        info, path = os.fstat(0), Path("/proc/self/fd/0").readlink()
    except OSError:
        return None
    if stat.S_ISCHR(info.st_mode):  # a terminal, or /dev/null
        return None
    # A file that has been partly read belongs to someone else, such as a shell's `while read`.
    if stat.S_ISREG(info.st_mode) and info.st_nlink and not os.lseek(0, 0, os.SEEK_CUR):
        notes.append(f"Every sample reads {path}, which is allocbench's own standard input.")
        return path
    notes.append(
        "The command's standard input is empty, because allocbench's own cannot be read again for "
        "each sample. If it needs that input, save it to a file and use --stdin FILE."
    )
    return None


def _fed(case: BenchmarkCase, stdin: Path) -> BenchmarkCase:
    if not stdin.is_file() and stdin != Path(os.devnull):
        raise UserError(f"--stdin needs a regular file that every sample can read, not {stdin}")
    if case.driver is not Driver.STEPS:
        raise UserError(f"--stdin cannot be used with {case.suite}, which supplies its own input")
    name = template.escape(str(stdin))
    return replace(case, steps=[replace(s, stdin=name) if s.measured else s for s in case.steps])


def _adjusted(case: BenchmarkCase, options: WorkloadOptions) -> BenchmarkCase:
    return replace(
        case,
        timeout=options.timeout or case.timeout,
        exempt=[*case.exempt, *(Path(name).name for name in options.exempt)],
        outputs=[replace(o, compare=o.compare and options.output_check) for o in case.outputs],
    )


def _from_suites(options: WorkloadOptions, arch: str) -> Selection:
    suites = [manifest.find(text) for text in dict.fromkeys(options.suites or [DEFAULT_SUITE])]
    if len({suite.name for suite in suites}) < len(suites):
        raise UserError("two of those suites have the same name; set `name` in one manifest")
    if options.suite_dir and not any(suite.tree for suite in suites):
        trees = ", ".join(name for name, suite in manifest.shipped().items() if suite.tree)
        raise UserError(f"--suite-dir needs a --suite that runs a built tree: {trees}")
    if options.suite_config and not any(suite.adapter == "spec" for suite in suites):
        raise UserError("--suite-config needs --suite spec2017 or --suite spec2006")
    flags = {"connections": options.connections, "threads": options.threads}
    params = {name: list(map(str, values)) for name, values in flags.items() if values}
    known = [name for suite in suites for name in suite.benchmarks]
    for name in options.benchmarks:
        if name not in known:
            raise unknown("benchmark", name, known)
    merged = Selection()
    for suite in suites:
        names = [name for name in suite.benchmarks if name in (options.benchmarks or known)]
        if not names:
            continue
        manifest.check_size(suite, options.size)
        threads = options.threads or [suite.default_threads]
        tree = suite.find_tree(options.suite_dir)
        request = SuiteRequest(
            names,
            options.size,
            threads,
            tree,
            arch,
            options.suite_config,
            params,
            options.generate_inputs,
        )
        found = adapt(suite, request)
        merged.cases += found.cases
        merged.programs |= found.programs
        merged.files += found.files
        merged.needs += [paths.portable(folder) for folder in (suite.folder, tree) if folder]
        merged.skipped |= found.skipped
        merged.notes += found.notes
    if (most := max((case.threads for case in merged.cases), default=1)) > target.cpus():
        merged.notes.append(f"{most} threads share {target.cpus()} CPUs here.")
    return merged


def _from_command(options: WorkloadOptions) -> Selection:
    """Make cases of the user's own command, which runs in their current folder.

    The only placeholder that it can hold is {threads}.
    """
    if (
        options.suites
        or options.suite_dir
        or options.suite_config
        or options.benchmarks
        or options.size
    ):
        raise UserError(
            f"'{options.command[0]}' was taken as a command to measure, which cannot be combined "
            "with --suite, --suite-dir, --suite-config, -b or --size"
        )
    program = target.which(options.command[0])
    if not program:
        hint = "; for a suite, use --suite" if options.command[0] in manifest.shipped() else ""
        raise UserError(f"cannot run '{options.command[0]}': not found, or not executable{hint}")
    argv = [template.escape(word) for word in options.command]
    if options.threads:
        if not any("threads" in template.names(word) for word in options.command):
            raise UserError("--threads needs {threads} somewhere in the command")
        argv = [word.replace("{{threads}}", "{threads}") for word in argv]
    cases = [
        BenchmarkCase(
            suite="command",
            benchmark=Path(program).name,
            steps=[Step(argv)],
            threads=threads,
            threaded=bool(options.threads),
            variables={"threads": str(threads)},
            cwd=template.escape(str(Path.cwd())),
            outputs=[Output()],
        )
        for threads in options.threads or [1]
    ]
    return Selection(cases, files=[str(Path(program).absolute())], needs=[str(Path.cwd())])

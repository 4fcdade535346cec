"""From the flags that say what to run, to cases."""

from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

from allocbench.base import paths, target, template
from allocbench.base.errors import UserError, unknown
from allocbench.suites import adapters, manifest, servers
from allocbench.suites.model import Case, Output, Selection, Step

DEFAULT_SUITE = "quick"


@dataclass(frozen=True)
class Workload:
    """The flags that `run` and `profile` share."""

    suites: tuple[str, ...]
    suite_dir: Path | None
    suite_config: str | None
    benchmarks: tuple[str, ...]
    size: str | None
    threads: list[int] | None
    connections: list[int] | None
    timeout: float | None
    output_check: bool
    exempt: tuple[str, ...]
    command: tuple[str, ...]


def select(wishes: Workload, arch: str) -> Selection:
    """At least one case. What was skipped is among the notes."""
    selection = _from_command(wishes) if wishes.command else _from_suites(wishes, arch)
    by_reason = defaultdict(list)
    for name, reason in selection.skipped.items():
        by_reason[reason].append(name)
    skipped = [f"Skipped {', '.join(names)}: {reason}." for reason, names in by_reason.items()]
    if not selection.cases:
        raise UserError(f"nothing can be run. {' '.join(skipped)}")
    if wishes.connections and not any("connections" in case.params for case in selection.cases):
        raise UserError("--connections needs a benchmark with `connections` among its params")
    if target.cpus() == 1 and any(case.driver == servers.DRIVER for case in selection.cases):
        selection.notes.append("There is one CPU here, so a server and its client share it.")
    cases = [_adjusted(case, wishes) for case in selection.cases]
    return replace(selection, cases=cases, notes=skipped + selection.notes)


def _adjusted(case: Case, wishes: Workload) -> Case:
    return replace(
        case,
        timeout=wishes.timeout or case.timeout,
        exempt=[*case.exempt, *(Path(name).name for name in wishes.exempt)],
        outputs=[replace(o, compare=o.compare and wishes.output_check) for o in case.outputs],
    )


def _from_suites(wishes: Workload, arch: str) -> Selection:
    suites = [manifest.find(text) for text in dict.fromkeys(wishes.suites or [DEFAULT_SUITE])]
    if len({suite.name for suite in suites}) < len(suites):
        raise UserError("two of those suites have the same name; set `name` in one manifest")
    if wishes.suite_dir and not any(suite.tree for suite in suites):
        trees = ", ".join(name for name, suite in manifest.shipped().items() if suite.tree)
        raise UserError(f"--suite-dir needs a --suite that runs a built tree: {trees}")
    if wishes.suite_config and not any(suite.adapter == "spec" for suite in suites):
        raise UserError("--suite-config needs --suite spec2017 or --suite spec2006")
    params = {"connections": list(map(str, wishes.connections))} if wishes.connections else {}
    known = [name for suite in suites for name in suite.benchmarks]
    for name in wishes.benchmarks:
        if name not in known:
            raise unknown("benchmark", name, known)
    merged = Selection()
    for suite in suites:
        names = [name for name in suite.benchmarks if name in (wishes.benchmarks or known)]
        if not names:
            continue
        manifest.check_size(suite, wishes.size)
        threads = wishes.threads or [suite.default_threads]
        tree = suite.find_tree(wishes.suite_dir)
        request = adapters.Request(
            names, wishes.size, threads, tree, arch, wishes.suite_config, params
        )
        found = adapters.find(suite.adapter).select(suite, request)
        merged.cases += found.cases
        merged.programs |= found.programs
        merged.files += found.files
        merged.needs += [paths.portable(folder) for folder in (suite.folder, tree) if folder]
        merged.skipped |= found.skipped
        merged.notes += found.notes
    if (most := max((case.threads for case in merged.cases), default=1)) > target.cpus():
        merged.notes.append(f"{most} threads share {target.cpus()} CPUs here.")
    return merged


def _from_command(wishes: Workload) -> Selection:
    """The user's own command, run where they are. Only {threads} in it is special."""
    if wishes.suites or wishes.suite_dir or wishes.suite_config or wishes.benchmarks or wishes.size:
        raise UserError(
            f"'{wishes.command[0]}' was taken as a command to measure, which cannot be combined "
            "with --suite, --suite-dir, --suite-config, -b or --size"
        )
    program = target.which(wishes.command[0])
    if not program:
        hint = "; for a suite, use --suite" if wishes.command[0] in manifest.shipped() else ""
        raise UserError(f"cannot run '{wishes.command[0]}': not found, or not executable{hint}")
    argv = [template.escape(word) for word in wishes.command]
    if wishes.threads:
        if not any("threads" in template.names(word) for word in wishes.command):
            raise UserError("--threads needs {threads} somewhere in the command")
        argv = [word.replace("{{threads}}", "{threads}") for word in argv]
    cases = [
        Case(
            suite="command",
            benchmark=Path(program).name,
            steps=[Step(argv)],
            threads=threads,
            threaded=bool(wishes.threads),
            variables={"threads": str(threads)},
            cwd=template.escape(str(Path.cwd())),
            outputs=[Output()],
        )
        for threads in wishes.threads or [1]
    ]
    return Selection(cases, files=[str(Path(program).absolute())], needs=[str(Path.cwd())])

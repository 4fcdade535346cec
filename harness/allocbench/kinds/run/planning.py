"""From the flags of `allocbench run` to a plan."""

import random
from collections import defaultdict
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from allocbench import paths, target
from allocbench.errors import UserError, unknown
from allocbench.kinds.run import passes
from allocbench.manifests import template
from allocbench.manifests.allocators import Allocator
from allocbench.manifests.catalogue import BASELINE
from allocbench.plan import Block, Job, Plan
from allocbench.suites import adapters, manifest
from allocbench.suites.model import Case, Output, Selection, Step

DEFAULT_SUITE = "quick"
DEFAULT_MEMORY_REPEAT = 3
MOST_JOBS = 1_000_000


@dataclass(frozen=True)
class Wishes:
    """The flags of `allocbench run` that are its own."""

    suites: tuple[str, ...]
    suite_dir: Path | None
    benchmarks: tuple[str, ...]
    size: str | None
    threads: list[int] | None
    repeat: int
    memory_repeat: int | None
    timeout: float | None
    output_check: bool
    exempt: tuple[str, ...]
    command: tuple[str, ...]


def make_plan(wishes: Wishes, allocators: list[Allocator], arch: str, seed: int) -> Plan:
    selection = _from_command(wishes) if wishes.command else _from_suites(wishes, arch)
    by_reason = defaultdict(list)
    for name, reason in selection.skipped.items():
        by_reason[reason].append(name)
    skipped = [f"Skipped {', '.join(names)}: {reason}." for reason, names in by_reason.items()]
    if not selection.cases:
        raise UserError(f"nothing can be run. {' '.join(skipped)}")
    cases = {case.key: _adjusted(case, wishes) for case in selection.cases}
    rounds = {
        passes.MEMORY: wishes.memory_repeat or min(wishes.repeat, DEFAULT_MEMORY_REPEAT),
        passes.TIME: wishes.repeat,
    }
    if sum(rounds.values()) * len(cases) * len(allocators) > MOST_JOBS:
        raise UserError(f"that would be more than {MOST_JOBS:,} samples; lower --repeat")
    return Plan(
        kind="run",
        arch=arch,
        seed=seed,
        allocators=allocators,
        cases={key: asdict(case) for key, case in cases.items()},
        blocks=schedule(list(cases), [a.label for a in allocators], rounds, random.Random(seed)),
        programs=selection.programs,
        files=list(dict.fromkeys(selection.files)),
        needs=list(dict.fromkeys(selection.needs)),
        settings={"rounds": rounds},
        notes=skipped + selection.notes,
    )


def schedule(
    cases: list[str], labels: list[str], rounds: dict[str, int], rng: random.Random
) -> list[Block]:
    """Each block runs one case once under every allocator, back to back in a fresh random order,
    so that drift in the machine falls on all of them alike."""

    def block(case: str, pass_name: str, number: int, order: list[str]) -> Block:
        name, spec = f"{case}/{pass_name}-{number}", {"pass": pass_name, "block": number}
        return Block(name, [Job(f"{name}/{label}", label, case, spec) for label in order])

    blocks = [block(case, passes.WARM_UP, 0, [BASELINE]) for case in cases]
    for number in range(1, max(rounds.values()) + 1):
        for pass_name in (name for name, count in rounds.items() if number <= count):
            for case in rng.sample(cases, len(cases)):
                blocks.append(block(case, pass_name, number, rng.sample(labels, len(labels))))
    return blocks


def _adjusted(case: Case, wishes: Wishes) -> Case:
    return replace(
        case,
        timeout=wishes.timeout or case.timeout,
        exempt=[*case.exempt, *(Path(name).name for name in wishes.exempt)],
        outputs=[replace(o, compare=o.compare and wishes.output_check) for o in case.outputs],
    )


def _from_suites(wishes: Wishes, arch: str) -> Selection:
    suites = [manifest.find(text) for text in dict.fromkeys(wishes.suites or [DEFAULT_SUITE])]
    if len({suite.name for suite in suites}) < len(suites):
        raise UserError("two of those suites have the same name; set `name` in one manifest")
    if wishes.suite_dir and not any(suite.tree for suite in suites):
        trees = ", ".join(name for name, suite in manifest.shipped().items() if suite.tree)
        raise UserError(f"--suite-dir needs a --suite that runs a built tree: {trees}")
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
        request = adapters.Request(names, wishes.size, threads, tree, arch)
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


def _from_command(wishes: Wishes) -> Selection:
    """The user's own command, run where they are. Only {threads} in it is special."""
    if wishes.suites or wishes.suite_dir or wishes.benchmarks or wishes.size:
        raise UserError(
            f"'{wishes.command[0]}' was taken as a command to measure, which cannot be combined "
            "with --suite, --suite-dir, -b or --size"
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

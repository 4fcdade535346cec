"""Makes the plans of `cve replay` and `cve verify`, and installs the releases that they need."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import cast

from msgspec import structs

from allocbench.base import host, paths, target
from allocbench.base.errors import UserError
from allocbench.measure.cve import manifest, releases
from allocbench.measure.trials import programs as probes
from allocbench.model.allocators import BASELINE, Allocator
from allocbench.model.cve import (
    CveCase,
    CveSettings,
    ReplayPlan,
    ReplaySettings,
    ReplaySpec,
    Verification,
    VerifyPlan,
    VerifySpec,
)
from allocbench.model.plan import Block, Job, Kind, Plan, Program, SpecT
from allocbench.model.trials import TrialRules

OBSERVER = "observer.so"
# With these, each function keeps its own frame and name in valgrind's stacks.
_TRACEABLE = ["-O1", "-g", "-gdwarf-4", "-fno-inline", "-fno-optimize-sibling-calls"]


@dataclass(frozen=True)
class CveOptions:
    names: tuple[str, ...]
    rules: TrialRules
    # It is told of each release before that is installed. If it is None, nothing is installed.
    announce: Callable[[str], None] | None


def program_name(case: CveCase, fixed: bool) -> str:
    """A model is a single program, but a real library's trigger is built against each release."""
    return f"{case.id}.fixed" if fixed and case.real else case.id


def _program(case: CveCase, packages: list[str]) -> Program:
    sources = [paths.locate(case.folder) / "trigger.c", manifest.FOLDER / "common" / "model.c"]
    sources += [probes.FOLDER / f"{name}.c" for name in probes.RUNTIME]
    flags = [*_TRACEABLE, *probes.FLAGS]
    if paths.locate(case.folder).parent != manifest.FOLDER:
        # A case outside the tree includes "../common/model.h" like any other.
        flags.append(f"-I{manifest.FOLDER / 'common'}")
    if packages:
        prefix = releases.prefix(packages)
        flags += [f"-I{prefix}/include", f"-L{prefix}/lib", "-Xlinker", f"-rpath={prefix}/lib"]
        flags += [f"-l{library}" for library in case.libraries]
    return Program([paths.portable(source) for source in sources], flags)


def _why_unavailable(case: CveCase, arch: str, options: CveOptions) -> str:
    if not case.real:
        return ""
    if not arch == host.arch() == releases.ARCH:
        return f"its release is pinned to a build for {releases.ARCH}"
    try:
        for packages in (case.vulnerable, case.fixed):
            if options.announce and not releases.is_installed(packages):
                releases.client()
                options.announce(f"Installing {packages[0]} into {releases.prefix(packages)}")
                releases.install(packages)
    except releases.Unavailable as reason:
        return str(reason)
    return ""


def replay_plan(
    options: CveOptions, trials: int, allocators: list[Allocator], arch: str, seed: int
) -> ReplayPlan:
    def jobs_of(case: CveCase) -> Iterator[Job[ReplaySpec]]:
        for variant in ("", *case.variants):
            for label in (allocator.label for allocator in allocators):
                yield Job(f"{case.id}/{variant}/{label}", label, case.id, ReplaySpec(variant))

    plan = _plan(Kind.CVE, jobs_of, options, allocators, arch, seed)
    settings = ReplaySettings(**structs.asdict(plan.settings), trials=trials)
    return cast(ReplayPlan, replace(plan, settings=settings))


def verify_plan(
    options: CveOptions, allocators: list[Allocator], arch: str, seed: int
) -> VerifyPlan:
    def jobs_of(case: CveCase) -> Iterator[Job[VerifySpec]]:
        checks = [(Verification.ERROR, BASELINE), (Verification.FIX, BASELINE)]
        checks += [] if case.real else [(Verification.FAILURE, BASELINE)]
        checks += [(Verification.NO_ALARM, allocator.label) for allocator in allocators]
        for check, label in checks:
            yield Job(f"{case.id}/{check}/{label}", label, case.id, VerifySpec(check))

    if arch != target.arch():
        raise UserError("valgrind cannot run under emulation; leave out --arch")
    return _plan(Kind.VERIFY, jobs_of, options, allocators, arch, seed)


def _plan(
    kind: Kind,
    jobs_of: Callable[[CveCase], Iterable[Job[SpecT]]],
    options: CveOptions,
    allocators: list[Allocator],
    arch: str,
    seed: int,
) -> Plan[CveCase, CveSettings, SpecT]:
    cases = manifest.select(options.names)
    reasons = {case.id: _why_unavailable(case, arch, options) for case in cases}
    ready = [case for case in cases if not reasons[case.id]]
    programs = {OBSERVER: probes.observer_library()}
    prefixes: dict[str, list[str]] = {}
    for case in ready:
        if case.real:
            prefixes[case.id] = [str(releases.prefix(p)) for p in (case.vulnerable, case.fixed)]
        if not case.command:
            programs[program_name(case, fixed=False)] = _program(case, case.vulnerable)
            programs[program_name(case, fixed=True)] = _program(case, case.fixed)
    outside = [case.folder for case in ready if paths.locate(case.folder).parent != manifest.FOLDER]
    return Plan(
        kind=kind,
        arch=arch,
        seed=seed,
        allocators=allocators,
        cases={case.id: case for case in cases},
        blocks=[Block(case.id, list(jobs_of(case))) for case in ready],
        programs=programs,
        settings=CveSettings(
            **structs.asdict(options.rules),
            prefixes=prefixes,
            unavailable={case_id: reason for case_id, reason in reasons.items() if reason},
        ),
        parallel=True,
        needs=sorted({*outside, *(path for pair in prefixes.values() for path in pair)}),
    )

"""What the plans of `cve replay` and `cve verify` share: releases, programs and settings."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from typing import Any

from allocbench.allocators.specs import Allocator
from allocbench.base import host, paths
from allocbench.build import probes
from allocbench.build.programs import Program
from allocbench.cves import manifest, releases
from allocbench.cves.manifest import REAL, Case
from allocbench.plan import Block, Job, Plan

OBSERVER = "observer.so"
# With these, each function keeps its own frame and name in valgrind's stacks.
_TRACEABLE = ["-O1", "-g", "-gdwarf-4", "-fno-inline", "-fno-optimize-sibling-calls"]


@dataclass(frozen=True)
class Request:
    names: tuple[str, ...]
    settings: dict[str, Any]
    # Told of each release before it is installed. With None, nothing is installed.
    announce: Callable[[str], None] | None


def program_name(case: Case, fixed: bool) -> str:
    """A model is one program. A trigger for a real library is built against each release."""
    return f"{case.id}.fixed" if fixed and case.kind == REAL else case.id


def _program(case: Case, packages: list[str]) -> Program:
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


def _why_unavailable(case: Case, arch: str, request: Request) -> str:
    if case.kind != REAL:
        return ""
    if not arch == host.arch() == releases.ARCH:
        return f"its release is pinned to a build for {releases.ARCH}"
    try:
        for packages in (case.vulnerable, case.fixed):
            if request.announce and not releases.is_installed(packages):
                releases.client()
                request.announce(f"Installing {packages[0]} into {releases.prefix(packages)}")
                releases.install(packages)
    except releases.Unavailable as reason:
        return str(reason)
    return ""


def make_plan(
    kind: str,
    jobs_of: Callable[[Case, list[Allocator]], Iterable[Job]],
    request: Request,
    allocators: list[Allocator],
    arch: str,
    seed: int,
) -> Plan:
    cases = manifest.select(request.names)
    reasons = {case.id: _why_unavailable(case, arch, request) for case in cases}
    ready = [case for case in cases if not reasons[case.id]]
    programs = {OBSERVER: probes.observer_library()}
    prefixes: dict[str, list[str]] = {}
    for case in ready:
        if case.kind == REAL:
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
        cases={case.id: asdict(case) for case in cases},
        blocks=[Block(case.id, list(jobs_of(case, allocators))) for case in ready],
        programs=programs,
        settings=request.settings
        | {"prefixes": prefixes, "unavailable": {id_: r for id_, r in reasons.items() if r}},
        parallel=True,
        needs=sorted({*outside, *(path for pair in prefixes.values() for path in pair)}),
    )

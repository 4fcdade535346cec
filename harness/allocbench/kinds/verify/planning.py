"""The plan of `cve verify`: a job for each check of each case."""

from collections.abc import Iterator

from allocbench.allocators.catalogue import BASELINE
from allocbench.allocators.specs import Allocator
from allocbench.base import target
from allocbench.base.errors import UserError
from allocbench.cves import planning
from allocbench.cves.manifest import REAL, Case
from allocbench.plan import Job, Plan

ERROR, FIX, FAILURE, QUIET = CHECKS = ("error", "fix", "failure", "no alarm")


def _jobs(case: Case, allocators: list[Allocator]) -> Iterator[Job]:
    checks = [(ERROR, BASELINE), (FIX, BASELINE)] + [(FAILURE, BASELINE)] * (case.kind != REAL)
    for check, label in checks + [(QUIET, allocator.label) for allocator in allocators]:
        yield Job(f"{case.id}/{check}/{label}", label, case.id, {"check": check})


def make_plan(request: planning.Request, allocators: list[Allocator], arch: str, seed: int) -> Plan:
    if arch != target.arch():
        raise UserError("valgrind cannot run under emulation; leave out --arch")
    return planning.make_plan("verify", _jobs, request, allocators, arch, seed)

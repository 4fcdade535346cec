"""Checks run.json, and makes a plan of it."""

from typing import Any

from allocbench.allocators.catalogue import BASELINE
from allocbench.base import discovery
from allocbench.plan import Plan
from allocbench.store import schema
from allocbench.store.documents import Damage, refuse_unknown_keys, typed


def checked(header: Any) -> tuple[Plan, dict[str, Any]]:
    """The plan and the provenance."""
    typed(header, schema.Header)
    plan: Plan = typed(header["plan"], Plan, "plan")
    # The blocks are nearly all of the file, and have no key that can be mistaken unnoticed.
    refuse_unknown_keys(header["plan"] | {"blocks": []}, plan, "plan")
    if plan.kind not in discovery.names(schema.KINDS):
        raise Damage(f"this allocbench has no kind of run '{plan.kind}'", ("plan", "kind"))
    stored = schema.of_kind(plan.kind)
    typed(plan.settings, stored.SETTINGS, "plan", "settings")
    for key, case in plan.cases.items():
        keys = ("plan", "cases", key)
        refuse_unknown_keys(case, typed(case, stored.CASE, *keys), *keys)
    _check_jobs(plan, stored)
    return plan, header["provenance"]


def _check_jobs(plan: Plan, stored: schema.Stored) -> None:
    labels = {allocator.label for allocator in plan.allocators}
    if len(labels) < len(plan.allocators) or not labels or plan.allocators[0].label != BASELINE:
        raise Damage(f"the labels must differ, and start with {BASELINE}", ("plan", "allocators"))
    seen = set()
    for block_index, block in enumerate(plan.blocks):
        for job_index, job in enumerate(block.jobs):
            keys = ("plan", "blocks", block_index, "jobs", job_index)
            typed(job.spec, stored.SPEC, *keys, "spec")
            if job.allocator not in labels:
                raise Damage(f"the plan has no allocator '{job.allocator}'", (*keys, "allocator"))
            if job.case not in plan.cases:
                raise Damage(f"the plan has no case '{job.case}'", (*keys, "case"))
            if job.id in seen:
                raise Damage(f"a second job '{job.id}'", (*keys, "id"))
            seen.add(job.id)

"""The one encoder and the decoders of plans, provenances and samples.

Result folders, containers and Slurm tasks all exchange records through these. A decoder takes
parsed JSON, and raises `Damage` if it is not a sound record.
"""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import msgspec
from msgspec import Struct, structs

from allocbench.model.allocators import BASELINE
from allocbench.model.cost import CostSample
from allocbench.model.plan import AnyPlan, Block, Job, Kind
from allocbench.model.provenance import Provenance
from allocbench.model.samples import Sample
from allocbench.store.documents import Damage, refuse_unknown_keys, typed
from allocbench.store.schemas import SCHEMAS, Schema
from allocbench.store.timelines import Timeline


def encode(record: object) -> Any:
    """Return a record, or a container of records, as the plain values that JSON can hold."""
    return msgspec.to_builtins(record, enc_hook=list)  # the hook unpacks a Timeline


def dumps(record: object, **style: Any) -> str:
    """Unlike msgspec's encoder, the standard one can escape a file name that is not UTF-8."""
    return json.dumps(encode(record), **style)


def decode_provenance(document: Any) -> Provenance:
    return typed(document, Provenance, "provenance")


def decode_plan(document: Any) -> AnyPlan:
    if isinstance(document, dict) and (kind := document.get("kind", Kind.RUN)) not in list(Kind):
        raise Damage(f"this allocbench has no kind of run '{kind}'", ("plan", "kind"))
    # The parts are decoded one by one, so that an error can name the case or job that it is in.
    plan = typed(document, AnyPlan, "plan")
    # The blocks are nearly all of the file, and have no key that can be misspelt unnoticed.
    refuse_unknown_keys(document | {"blocks": []}, plan, "plan")
    schema = SCHEMAS[plan.kind]
    return replace(
        plan,
        settings=typed(plan.settings, schema.settings, "plan", "settings"),
        cases={key: _decode_case(key, case, schema) for key, case in plan.cases.items()},
        blocks=list(_decode_blocks(plan, schema)),
    )


def _decode_case(key: str, document: Any, schema: Schema) -> object:
    keys = ("plan", "cases", key)
    case: object = typed(document, schema.case, *keys)
    if missing := [name for name in schema.required if name not in document]:
        raise Damage(f"object missing required field `{missing[0]}`", keys)
    refuse_unknown_keys(document, case, *keys)
    return case


def _decode_blocks(plan: AnyPlan, schema: Schema) -> Iterator[Block[Any]]:
    labels, seen = set(plan.labels), set()
    if len(labels) < len(plan.allocators) or plan.labels[:1] != [BASELINE]:
        raise Damage(f"the labels must differ, and start with {BASELINE}", ("plan", "allocators"))
    for block_index, block in enumerate(plan.blocks):
        jobs: list[Job[Any]] = []
        for job_index, job in enumerate(block.jobs):
            keys = ("plan", "blocks", block_index, "jobs", job_index)
            jobs.append(Job(*job.identity, typed(job.spec, schema.spec, *keys, "spec")))
            if job.allocator not in labels:
                raise Damage(f"the plan has no allocator '{job.allocator}'", (*keys, "allocator"))
            if job.case not in plan.cases:
                raise Damage(f"the plan has no case '{job.case}'", (*keys, "case"))
            if job.id in seen:
                raise Damage(f"a second job '{job.id}'", (*keys, "id"))
            seen.add(job.id)
        yield Block(block.id, jobs)


class _Identity(Struct, gc=False):
    job: str
    allocator: str
    case: str


def decode_sample(document: Any, plan: AnyPlan) -> Sample:
    claimed, schema = typed(document, _Identity), SCHEMAS[plan.kind]
    job = plan.jobs.get(claimed.job)
    if job is None or job.identity != structs.astuple(claimed):
        raise Damage(f"job {claimed.job!r} is not in this run's plan")
    sample = typed(document, schema.sample(job.spec))
    if problem := schema.problem(job.spec, sample):
        raise Damage(problem)
    # A run may have a million samples, so they share the plan's strings and pack their timelines.
    sample.job, sample.allocator, sample.case = job.identity
    if isinstance(sample, CostSample) and sample.timeline:
        sample.timeline = Timeline(sample.timeline)
    return sample

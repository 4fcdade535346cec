"""Performs a plan in a container, on a local or remote Docker engine. See docs/containers.md."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from docker.errors import APIError
from msgspec import structs

from allocbench.base import target
from allocbench.execute.executors.docker import containers, files, images
from allocbench.execute.executors.docker.engine import reach, reason
from allocbench.execute.executors.protocol import Execution
from allocbench.model.plan import Block
from allocbench.model.provenance import Container, Placement, Provenance
from allocbench.store import records


@dataclass
class DockerSession:
    execution: Execution
    worker: containers.Worker
    container: Container

    def __post_init__(self) -> None:
        plan, history = self.execution.plan, self.execution.history
        reply = self.worker.ask(self._observe, plan=plan, history=history)
        self._provenance = structs.replace(
            records.decode_provenance(reply), container=self.container
        )

    def provenance(self) -> Provenance:
        return self._provenance

    def execute(self, blocks: list[Block[Any]], folder: Path) -> None:
        self.worker.ask(self._observe, jobs=[job.id for block in blocks for job in block.jobs])

    def _observe(self, message: containers.Message) -> None:
        observer = self.execution.observer
        if "building" in message:
            observer.building(message["building"])
        elif "started" in message:
            observer.started(self.execution.plan.jobs[message["started"]])
        elif "finished" in message:
            observer.finished(records.decode_sample(message["finished"], self.execution.plan))


@contextmanager
def planning(placement: Placement, arch: str | None) -> Iterator[None]:
    """Answer the planner from a container of its own, as the plan decides what the next holds."""
    with ExitStack() as stack:
        started: list[containers.Worker] = []

        def ask(question: target.Question) -> Any:
            if not started:
                engine = stack.enter_context(reach())
                image = images.find(engine, placement.image, arch or engine.arch)["Id"]
                start = containers.start(engine, image, placement, files.Files(), [])
                started.append(stack.enter_context(start))
            return started[0].ask(question=question)

        with target.answered_by(ask):
            yield


@contextmanager
def connect(execution: Execution) -> Iterator[DockerSession]:
    plan, placement = execution.plan, execution.placement
    # A resumed run keeps its image, even if the name has since been given to a newer one.
    earlier = execution.earlier and execution.earlier.container
    name = earlier.image if earlier else placement.image
    with reach() as engine, ExitStack() as stack:
        image = images.find(engine, name, plan.arch)["Id"]
        needs = files.needed(plan, placement.mount)
        arranged = files.arrange(needs, engine.sees_our_files)
        if copies := [str(path) for path in needs if path not in arranged.bound]:
            execution.say(f"Copying into the container: {', '.join(copies)}")
        start = partial(containers.start, engine, image, placement, arranged)
        granted = plan.capabilities
        try:
            worker = stack.enter_context(start(granted))
        except APIError as error:
            if not granted or "capability" not in reason(error):
                raise
            # The jobs then report what they could not measure, as they would on any machine.
            execution.say(f"Going on with no capability, as the engine says: {reason(error)}")
            granted = []
            worker = stack.enter_context(start(granted))
        capabilities = [f"CAP_{name}" for name in granted]
        for warning in worker.warnings:
            execution.say(f"The Docker engine warns: {warning}")
        version = engine.info["ServerVersion"]
        container = Container(image, version, containers.NOBODY, capabilities, worker.warnings)
        yield DockerSession(execution, worker, container)

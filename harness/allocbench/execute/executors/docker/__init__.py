"""Performs a plan in a container, on a local or remote Docker engine. See docs/containers.md."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from docker.errors import APIError

from allocbench.base import target
from allocbench.execute.executors import Placement, Request
from allocbench.execute.executors.docker import containers, files, images
from allocbench.execute.executors.docker.engine import reach, reason
from allocbench.plan import Block


@dataclass
class DockerSession:
    request: Request
    worker: containers.Worker
    container: dict[str, Any]

    def __post_init__(self) -> None:
        self._provenance = self.worker.ask(self._observe, plan=self.request.plan.to_json())

    def provenance(self) -> dict[str, Any]:
        return dict(self._provenance, container=self.container)

    def execute(self, blocks: list[Block], folder: Path) -> None:
        self.worker.ask(self._observe, jobs=[job.id for block in blocks for job in block.jobs])

    def _observe(self, message: containers.Message) -> None:
        observer = self.request.observer
        if "building" in message:
            observer.building(message["building"])
        elif "started" in message:
            observer.started(self.request.plan.jobs[message["started"]])
        elif "finished" in message:
            observer.finished(message["finished"])


@contextmanager
def planning(placement: Placement, arch: str | None) -> Iterator[None]:
    """The planner gets a container of its own, since the plan decides what the next one holds."""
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
def connect(request: Request) -> Iterator[DockerSession]:
    plan, placement = request.plan, request.placement
    # A resumed run keeps its image, even if the name has since been given to a newer one.
    name = (request.earlier or {}).get("container", {}).get("image") or placement.image
    with reach() as engine, ExitStack() as stack:
        image = images.find(engine, name, plan.arch)["Id"]
        needs = files.needed(plan, placement.mount)
        arranged = files.arrange(needs, engine.sees_our_files)
        if copies := [str(path) for path in needs if path not in arranged.bound]:
            request.say(f"Copying into the container: {', '.join(copies)}")
        start = partial(containers.start, engine, image, placement, arranged)
        granted = plan.capabilities
        try:
            worker = stack.enter_context(start(granted))
        except APIError as error:
            if not granted or "capability" not in reason(error):
                raise
            # The jobs then report what they could not measure, as they would on any machine.
            request.say(f"Going on with no capability, as the engine says: {reason(error)}")
            granted = []
            worker = stack.enter_context(start(granted))
        facts = {
            "image": image,
            "engine": engine.info["ServerVersion"],
            "user": containers.NOBODY,
            "capabilities": [f"CAP_{name}" for name in granted],
        }
        yield DockerSession(request, worker, facts)

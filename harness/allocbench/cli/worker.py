"""Performs a plan for an executor on another machine: `python -m allocbench.worker [SPOOL]`.

With no argument it holds the conversation of execute/channel.py on its standard streams. With one,
it is a task of a batch job, and leaves its results in that folder (execute/spool.py).
"""

import os
import platform
import queue
import select
import sys
import threading
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import structs

from allocbench import store
from allocbench.base import target
from allocbench.base.errors import UserError
from allocbench.execute import channel
from allocbench.execute.executors import local
from allocbench.execute.spool import Spool
from allocbench.measure.kinds import performer
from allocbench.model.plan import AnyPlan, Block, Job
from allocbench.model.samples import Sample
from allocbench.store import records

# A scheduler ends a task by signalling its processes one by one, so a workload can die a moment
# before we do. A block is held back for this long, lest that death be stored as the allocator's.
_SETTLE_SECONDS = 1.0


class _Conversation:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._requests: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()

    def tell(self, **message: Any) -> None:
        with self._lock:
            print(records.dumps(message), flush=True)

    def building(self, what: str) -> None:
        self.tell(building=what)

    def started(self, job: Job[Any]) -> None:
        self.tell(started=job.id)

    def finished(self, sample: Sample) -> None:
        self.tell(finished=sample)

    def _listen(self) -> None:
        """Read requests. End the process and its workloads once the executor is gone or silent."""
        lines = channel.Lines()
        try:
            while select.select([0], [], [], channel.PATIENCE_SECONDS)[0]:
                if not (data := os.read(0, 1 << 16)):
                    break
                for message in lines.feed(data):
                    if "ping" in message:
                        self.tell(pong=True)
                    else:
                        self._requests.put(message)
        finally:
            os._exit(0)

    def hold(self) -> None:
        threading.Thread(target=self._listen, daemon=True).start()
        while True:
            request = self._requests.get()
            try:
                if "question" in request:
                    self.tell(reply=target.answer(request["question"]))
                else:
                    self._perform(records.decode_plan(request["plan"]), request["history"])
            except (UserError, OSError) as error:
                self.tell(error=str(error))

    def _perform(self, plan: AnyPlan, stored: list[Any]) -> None:
        history = [records.decode_sample(sample, plan) for sample in stored]
        with local.session(plan, partial(performer, history=history), self) as session:
            self.tell(reply=session.provenance())
            while True:
                wanted = set(self._requests.get()["jobs"])
                session.perform_blocks(plan.remaining(plan.jobs.keys() - wanted))
                self.tell(reply=None)


class _Task:
    """Publishes only whole blocks, so that no block is ever finished on a second node."""

    def __init__(self, spool: Spool, blocks: list[Block[Any]]) -> None:
        self._spool = spool
        self._block_of = {job.id: block for block in blocks for job in block.jobs}
        self._samples: dict[str, list[Sample]] = defaultdict(list)

    def building(self, what: str) -> None:
        print(f"building {what}", flush=True)

    def started(self, job: Job[Any]) -> None:
        print(f"running {job.id}", flush=True)

    def finished(self, sample: Sample) -> None:
        block = self._block_of[sample.job]
        sample.node = platform.node()
        self._samples[block.id].append(sample)
        if len(self._samples[block.id]) == len(block.jobs):
            whole = (block.id, self._samples.pop(block.id))
            threading.Timer(_SETTLE_SECONDS, self._spool.publish, whole).start()


def _batch(spool: Spool) -> None:
    order = spool.read_order()
    wanted = set(order.tasks[int(os.environ["SLURM_ARRAY_TASK_ID"])])
    blocks = order.plan.remaining(order.plan.jobs.keys() - wanted)
    informed = partial(performer, history=order.history)
    with local.session(order.plan, informed, _Task(spool, blocks)) as session:
        provenance = session.provenance()
        # Any node that matches may take a block, so the cluster is recorded as the host.
        cluster = structs.replace(provenance.host, name=os.environ["SLURM_CLUSTER_NAME"])
        provenance = structs.replace(provenance, host=cluster)
        if order.expected is None:
            spool.write_provenance(provenance)
        elif changes := store.differences(order.expected, provenance):
            raise UserError(
                f"{platform.node()} is unlike the node that the run began on: "
                f"{'; '.join(changes)}. Choose like nodes with --sbatch=--constraint=FEATURE"
            )
        session.perform_blocks(blocks)


def main() -> None:
    if len(sys.argv) == 1:
        _Conversation().hold()
    else:
        try:
            _batch(Spool(Path(sys.argv[1])))
        except UserError as problem:
            sys.exit(str(problem))

"""Runs one case under one allocator, and reads what it says (see workloads/contract/contract.h)."""

from pathlib import Path

from msgspec import Struct

from allocbench.build import toolchain
from allocbench.execute import messages
from allocbench.execute.launcher import Command, tail
from allocbench.execute.workbench import Result, Workbench
from allocbench.measure.check import contract
from allocbench.model.check import CheckPlan, CheckSample, CheckSpec, Level, Measurement, Verdict
from allocbench.model.plan import Job
from allocbench.model.samples import Status

_EXIT_SKIPPED = 77
_OUTPUT_BYTES = 16 * 1024
_THOROUGH_PATIENCE = 10
# A case outlives several hung children, so that it can say which one hung.
_CHILDREN_PER_TIMEOUT = 6


class CheckPerformer:
    def __init__(self, plan: CheckPlan, bench: Workbench) -> None:
        self._plan, self._bench = plan, bench

    def perform(self, job: Job[CheckSpec]) -> CheckSample:
        if reason := self._plan.settings.skipped.get(job.case):
            return CheckSample(*job.identity, Status.OK, verdict=Verdict.SKIPPED, observed=reason)
        with self._bench.folder() as folder:
            # Some cases open their own modules with RTLD_DEEPBIND, and report what follows.
            modules = [name for name in self._bench.programs if name.endswith(".so")]
            command = self._command(job.case, folder)
            result = self._bench.run(command, job.allocator, folder, exempt=modules)
            said = _Said.read(result.stdout)
            verdict, observed = self._judge(job, result, said)
            sample = CheckSample(*job.identity, Status.OK, verdict=verdict, observed=observed)
            concluded = said.fail is not None or (
                said.ok is not None and result.usage.exit_status == 0
            )
            if said.value and concluded and verdict not in (Verdict.INVALID, Verdict.SKIPPED):
                sample.metrics = Measurement(float(said.value))
            if verdict in (Verdict.FAIL, Verdict.INVALID):
                sample.status, sample.detail, sample.log = Status(verdict), observed, result.log()
            return sample

    def _command(self, name: str, folder: Path) -> Command:
        for file_name, path in self._bench.programs.items():
            (folder / file_name).symlink_to(path)
        timeout = self._plan.settings.timeout
        env = {
            "CONTRACT_MODULES": str(folder),
            "CONTRACT_CHILD_SECONDS": f"{timeout / _CHILDREN_PER_TIMEOUT:.3g}",
            "CONTRACT_SEED": str(self._plan.seed),
        }
        if emulator := toolchain.emulator(self._plan.arch):
            env |= {"CONTRACT_EMULATOR": emulator[0], "QEMU_LD_PREFIX": emulator[-1]}
        return Command(
            [str(self._bench.programs[contract.PROGRAM]), name],
            env=env,
            cwd=folder,
            timeout=timeout * (_THOROUGH_PATIENCE if self._plan.cases[name].thorough else 1),
        )

    def _judge(self, job: Job[CheckSpec], result: Result, said: "_Said") -> tuple[Verdict, str]:
        """Return the verdict, and what was observed."""
        status, unserved = result.usage.exit_status, result.proof.failure
        finished = status == 0 and said.ok is not None
        # A process that dies early leaves no proof either, but that is the allocator's own doing.
        if unserved and (unserved.status is Status.WRONG_ALLOCATOR or finished):
            return Verdict.INVALID, unserved.detail
        if status == _EXIT_SKIPPED and said.skip is not None:
            return Verdict.SKIPPED, said.skip
        limits = self._bench.allocators[job.allocator].limits
        if said.cost is not None and any(limit.startswith(f"{job.case}:") for limit in limits):
            return Verdict.RECORDED, f"a declared limit: {said.cost}"
        passed = finished and said.fail is None
        observed = (said.ok or "") if passed else said.fail or _ending(result, said)
        if self._plan.cases[job.case].level is Level.RECORDED:
            return Verdict.RECORDED, observed
        return Verdict.PASS if passed else Verdict.FAIL, observed


class _Said(Struct):
    """The lines that a case printed, by the word that starts them."""

    ok: str | None = None
    fail: str | None = None
    cost: str | None = None  # it worked, but cost more than the case allows
    skip: str | None = None
    step: str | None = None
    value: str | None = None

    @staticmethod
    def read(stdout: Path) -> "_Said":
        """Keep the last line of each kind, but the first failure: later ones may follow from it."""
        lines: dict[str, str] = {}
        for line in tail(stdout, _OUTPUT_BYTES).splitlines():
            kind, _, text = line.partition(": ")
            if kind in _Said.__struct_fields__ and (kind != "fail" or kind not in lines):
                lines[kind] = text
        return _Said(**lines)


def _ending(result: Result, said: _Said) -> str:
    """Describe the end of a case that gave no verdict of its own."""
    text = result.usage.ending
    if said.step is not None:
        text += f" while {said.step}"
    elif result.usage.exit_status == 0:
        text += " before the case had finished"
    stderr = tail(result.stderr, _OUTPUT_BYTES).strip()
    if message := messages.misuse(stderr) or stderr.rpartition("\n")[2][:200]:
        text += f', saying "{message}"'
    return text

"""Runs one case under one allocator, and reads what it says (see workloads/contract/contract.h)."""

from pathlib import Path

from allocbench.build import toolchain
from allocbench.execute import messages
from allocbench.execute.launcher import Command, tail
from allocbench.execute.workbench import Result, Workbench
from allocbench.kinds.check import contract
from allocbench.plan import Job, Sample

_EXIT_SKIPPED = 77
_OUTPUT_BYTES = 16 * 1024
_THOROUGH_PATIENCE = 10
# A case outlives several hung children, so that it can say which one hung.
_CHILDREN_PER_TIMEOUT = 6


def perform(job: Job, bench: Workbench) -> Sample:
    case = contract.Case(**bench.plan.cases[job.case])
    if reason := bench.plan.settings["skipped"].get(job.case):
        return {"status": "ok", "verdict": contract.SKIPPED, "observed": reason}
    with bench.folder() as folder:
        result = bench.run(_command(job.case, case, bench, folder), job.allocator, folder)
        sample = _judge(case, result)
        if sample["verdict"] in (contract.FAIL, contract.INVALID):
            problem = {"status": sample["verdict"], "detail": sample["observed"]}
            return sample | problem | {"log": result.log()}
        return sample | {"status": "ok"}


def _command(name: str, case: contract.Case, bench: Workbench, folder: Path) -> Command:
    for file_name, path in bench.programs.items():
        (folder / file_name).symlink_to(path)
    timeout = bench.plan.settings["timeout"]
    env = {
        "CONTRACT_MODULES": str(folder),
        "CONTRACT_CHILD_SECONDS": f"{timeout / _CHILDREN_PER_TIMEOUT:.3g}",
        "CONTRACT_SEED": str(bench.plan.seed),
    }
    if emulator := toolchain.emulator(bench.plan.arch):
        env |= {"CONTRACT_EMULATOR": emulator[0], "QEMU_LD_PREFIX": emulator[-1]}
    return Command(
        [str(bench.programs[contract.PROGRAM]), name],
        env=env,
        cwd=folder,
        timeout=timeout * (_THOROUGH_PATIENCE if case.thorough else 1),
    )


def _read_lines(stdout: Path) -> dict[str, str]:
    """The last line of each kind; but the first failure, since later ones may follow from it."""
    said: dict[str, str] = {}
    for line in tail(stdout, _OUTPUT_BYTES).splitlines():
        kind, _, text = line.partition(": ")
        if kind != "fail" or kind not in said:
            said[kind] = text
    return said


def _judge(case: contract.Case, result: Result) -> Sample:
    said, status = _read_lines(result.stdout), result.usage.exit_status
    unserved = result.proof.failure
    # A process that dies early leaves no proof either, and that is the allocator's own doing.
    if unserved and (unserved.status == "wrong-allocator" or (status == 0 and "ok" in said)):
        return {"verdict": contract.INVALID, "observed": unserved.detail}
    if status == _EXIT_SKIPPED and "skip" in said:
        return {"verdict": contract.SKIPPED, "observed": said["skip"]}

    passed = status == 0 and "ok" in said and "fail" not in said
    graded = contract.PASS if passed else contract.FAIL
    sample: Sample = {
        "verdict": contract.RECORDED if case.level == contract.RECORDED else graded,
        "observed": said["ok"] if passed else said.get("fail") or _ending(result, said),
    }
    if "value" in said and (passed or "fail" in said):
        sample["metrics"] = {"value": float(said["value"])}
    return sample


def _ending(result: Result, said: dict[str, str]) -> str:
    """How a case ended that gave no verdict of its own."""
    text = result.usage.ending
    if "step" in said:
        text += f" while {said['step']}"
    elif result.usage.exit_status == 0:
        text += " before the case had finished"
    stderr = tail(result.stderr, _OUTPUT_BYTES).strip()
    if message := messages.misuse(stderr) or stderr.rpartition("\n")[2][:200]:
        text += f', saying "{message}"'
    return text

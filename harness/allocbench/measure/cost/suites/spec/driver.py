"""SPEC sets a run folder up, we run its invocations under the allocator, and SPEC validates."""

import fcntl
import os
import re
import resource
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from weakref import WeakKeyDictionary

from allocbench.allocators.specs import without_tuning
from allocbench.execute.launcher import Command, tail
from allocbench.execute.turns import Playing
from allocbench.execute.workbench import Workbench
from allocbench.measure.cost import outputs, scores
from allocbench.measure.cost.attempt import Attempt
from allocbench.measure.cost.suites.spec import speccmds
from allocbench.model.samples import Failed, Status

_RUN, _COMPARE = "speccmds.cmd", "compare.cmd"
_MATCHED = "specdiff run completed"
# Where set-up writes no compare.cmd, one ordinary run by SPEC does. It is kept, by run folder.
_comparisons: WeakKeyDictionary[Workbench, dict[Path, bytes]] = WeakKeyDictionary()


def perform(attempt: Attempt) -> Playing[None]:
    with _alone_in(Path(attempt.case.details.folder)):
        folder = _set_up(attempt)
        script, comparison = _read(folder / _RUN), _read(folder / _COMPARE)
        _clear(folder, script, comparison)
        wanted = without_tuning(script.env, attempt.bench.allocators.values())
        env = {name: v for name, v in wanted.items() if attempt.bench.env.get(name) != v}
        for invocation in script.invocations:
            yield from _invoke(attempt, invocation, env)
        _validate(attempt, folder, comparison)
    attempt.instrument.read(attempt.results, {})


@contextmanager
def _alone_in(folder: Path) -> Iterator[None]:
    """Lock a benchmark's folder. SPEC reuses run folders, and cannot know that one is in use."""
    try:
        handle = os.open(folder / ".allocbench.lock", os.O_WRONLY | os.O_CREAT, 0o666)
    except OSError as error:
        raise Failed(
            Status.SETUP, f"SPEC must be able to write in {folder}: {error.strerror}"
        ) from None
    try:
        fcntl.flock(handle, fcntl.LOCK_EX)
        yield
    finally:
        os.close(handle)


def _tool(attempt: Attempt, *arguments: str) -> Command:
    return Command(
        arguments,
        cwd=Path(attempt.case.details.tree),
        timeout=attempt.case.timeout,
        limits={resource.RLIMIT_STACK: -1},
    )


def _act(attempt: Attempt, action: str) -> Path:
    """Have SPEC do this to the benchmark, and give the run folder that it chose."""
    name, argv = attempt.case.benchmark, map(attempt.expand, attempt.case.steps[0].argv)
    command = _tool(attempt, *argv, f"--action={action}", name)
    said = scores.text_of([attempt.assist(command, Status.SETUP, f"SPEC's {action}")])
    # A benchmark that generates its input reports on that before the folder is named.
    announced = rf"Setting up {re.escape(name)}\s.*?(run_base_[^\s/]+\.\d{{4}})"
    named = re.search(announced, said, re.DOTALL)
    runs = Path(attempt.case.details.folder)
    found = sorted(runs.glob(f"run/**/{named[1]}/{_RUN}")) if named else []
    if not found:
        raise Failed(
            Status.SETUP, f"SPEC set up no run folder in {runs}; is it built by this config?"
        )
    return max(found, key=lambda path: path.stat().st_mtime).parent


def _set_up(attempt: Attempt) -> Path:
    folder = _act(attempt, "setup")
    kept = _comparisons.setdefault(attempt.bench, {})
    if not (folder / _COMPARE).exists() and folder not in kept:
        validated = _act(attempt, "validate")
        if (validated / _COMPARE).exists():
            kept[validated] = (validated / _COMPARE).read_bytes()
        folder = _act(attempt, "setup")
    if not (folder / _COMPARE).exists():
        if folder not in kept:
            raise Failed(
                Status.SETUP, f"SPEC wrote no {_COMPARE} in {folder}, even in a run of its own"
            )
        (folder / _COMPARE).write_bytes(kept[folder])
    return folder


def _read(path: Path) -> speccmds.Script:
    try:
        return speccmds.read(path)
    except (OSError, ValueError) as error:
        raise Failed(Status.SETUP, f"cannot use {path}: {error}") from None


def _clear(folder: Path, script: speccmds.Script, comparison: speccmds.Script) -> None:
    """Remove every result of an earlier run, or it could pass for this one's."""
    stale = [*folder.rglob("*.cmp"), *folder.rglob("*.mis")]
    for one in script.invocations:
        stale += [one.cwd / name for name in (one.stdout, one.stderr) if name]
    for one in comparison.invocations:
        if _is_diff(one):
            stale.append(one.cwd / one.argv[-1])
    for path in stale:
        if path.parent.resolve().is_relative_to(folder.resolve()) and path.is_file():
            path.unlink()


def _is_diff(invocation: speccmds.Invocation) -> bool:
    return any(Path(word).name == "specdiff" for word in invocation.argv)


def _invoke(
    attempt: Attempt, invocation: speccmds.Invocation, env: dict[str, str]
) -> Playing[None]:
    cwd = invocation.cwd
    if "_base." not in Path(invocation.argv[0]).name:
        raise Failed(
            Status.SETUP,
            f"the config starts benchmarks through '{invocation.argv[0]}', which would be measured "
            "too; remove its submit or monitor_wrapper line",
        )
    stdin = cwd / invocation.stdin if invocation.stdin else None
    if stdin and not stdin.exists():
        raise Failed(Status.SETUP, f"{stdin} does not exist")
    command = replace(
        _tool(attempt, *invocation.argv),
        env=env,
        cwd=cwd,
        stdin=stdin,
        timeout=attempt.case.timeout * attempt.instrument.patience,
    )
    result = yield from attempt.measure(command)
    if invocation.stdout:
        shutil.copyfile(result.stdout, cwd / invocation.stdout)
    if invocation.stderr:
        with (cwd / invocation.stderr).open("ab") as errors:
            errors.write(outputs.without_notes(result.stderr.read_bytes()))


def _validate(attempt: Attempt, folder: Path, comparison: speccmds.Script) -> None:
    argv = ["specinvoke", "-d", str(folder), "-f", _COMPARE, "-E", "-e", "compare.err"]
    argv += ["-o", "compare.stdout", *(["-c", "1"] if attempt.case.suite == "spec2006" else [])]
    failed = None
    try:
        command = _tool(attempt, *attempt.case.details.shell, *argv)
        attempt.assist(command, Status.VALIDATION, "specinvoke")
    except Failed as error:
        failed = error
    for mismatch in sorted(folder.rglob("*.mis")):
        if mismatch.stat().st_size:
            raise Failed(Status.VALIDATION, f"SPEC found {mismatch.stem} to be wrong")
    if failed:
        raise failed
    diffs = list(filter(_is_diff, comparison.invocations))
    if not diffs:
        raise Failed(Status.VALIDATION, f"{_COMPARE} compares nothing")
    for diff in diffs:
        if not diff.stdout or tail(diff.cwd / diff.stdout, 200).strip() != _MATCHED:
            raise Failed(Status.VALIDATION, f"SPEC did not confirm {diff.argv[-1]}")

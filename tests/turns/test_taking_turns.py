"""The launcher stops and continues real process trees."""

import os
import random
import signal
import time
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest

from allocbench.execute import native, turns
from allocbench.execute.launcher import Command, Tree
from allocbench.measure.cost.instruments.time import TurnClock
from allocbench.model.cost import CostSample
from allocbench.model.samples import Status


@pytest.fixture
def start(tmp_path, worker):
    """start(name, mode, amount) gives a tree that waits for turns, and counts in the file name."""
    with ExitStack() as stack:

        def tree(name, *arguments, timeout=120):
            (tmp_path / name).write_bytes(bytes(8))
            folder = tmp_path / f"{name}-output"
            folder.mkdir()
            env = {"COUNTER": str(tmp_path / name)}
            command = Command([worker, *arguments], env, timeout=timeout, in_turns=True)
            return stack.enter_context(Tree(native.build_launcher(), command, folder, {}))

        yield tree


def count(path):
    return int.from_bytes(path.read_bytes(), "little")


def state(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except (FileNotFoundError, ProcessLookupError):
        return "gone"


def whole_family(tree, tmp_path):
    pids = tmp_path / "a.pids"
    while not pids.exists() or len(pids.read_text().split()) < 3:
        assert tree.take_turn(0.005)
    return pids.read_text().split()


@pytest.mark.parametrize("mode", ["family", "forks"])
def test_nothing_of_a_tree_runs_between_its_turns(start, tmp_path, mode):
    tree, seen = start("a", mode, "600"), set()
    while len(seen) < 30:
        assert tree.take_turn(0.002)
        before = count(tmp_path / "a")
        time.sleep(0.003)
        assert count(tmp_path / "a") == before
        seen.add(before)


def test_pauses_count_neither_as_time_nor_against_the_timeout(start):
    tree = start("a", "plain", "0.02", timeout=2)
    first = tree.take_turn(0.001)
    time.sleep(2.1)
    while tree.take_turn(0.01):
        pass
    usage = tree.wait()
    assert (usage.exit_status, usage.timed_out) == (0, False)
    assert max(first.total_seconds, 0.02) <= usage.seconds
    assert (usage.end_ns - usage.start_ns) / 1e9 - usage.seconds >= 2.1


def test_a_tree_times_out_by_its_own_turns(start):
    tree = start("a", "plain", "600", timeout=0.05)
    while tree.take_turn(0.01):
        pass
    assert tree.wait().timed_out


@pytest.mark.parametrize("victim", ["harness", "launcher"])
def test_no_stopped_process_outlives_a_kill(start, tmp_path, victim):
    tree = start("a", "family", "600")
    pids = whole_family(tree, tmp_path)
    assert {state(pid) for pid in pids} == {"T"}
    if victim == "harness":
        tree.kill()  # closes the lifeline, as our own death would
    else:
        os.kill(tree.pid, signal.SIGKILL)
    deadline = time.monotonic() + 60
    while {state(pid) for pid in pids} - {"gone", "Z"}:
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_thread_keeps_its_cpus_after_it_is_placed(start, tmp_path):
    tree, usual = start("a", "plain", "600"), os.sched_getaffinity(0)
    for cpu in sorted(usual)[:2] * 5:
        assert tree.take_turn(0.002, (1 << cpu).to_bytes(128, "little"))
    children = Path("/proc").glob("[0-9]*/stat")
    (pid,) = [int(p.parent.name) for p in children if parent(p) == tree.pid]
    assert os.sched_getaffinity(pid) == usual


def parent(stat):
    try:
        return int(stat.read_text().rpartition(")")[2].split()[1])
    except OSError:
        return None


class Recorded:
    """Stands in for a tree that needs so many seconds, and overruns each turn by a millisecond."""

    def __init__(self, name, needs, log):
        self.name, self.needs, self.log, self.used = name, needs, log, 0

    def pause(self): ...

    def take_turn(self, seconds, cpus):
        self.log.append(self.name)
        self.used += seconds + 0.001
        return turns.Turn(self.used, b"") if self.used < self.needs else None

    def work(self):
        yield turns.Player(self)
        self.log.append("checked")
        return self.name


def test_rounds_are_shuffled_and_all_finish_together():
    log, needs = [], {"a": 0.995, "b": 2.995, "c": 0.995}
    works = [Recorded(name, seconds, log).work() for name, seconds in needs.items()]
    assert turns.together(works, [0.01, 0.03, 0.01], random.Random(1)) == ["a", "b", "c"]
    rounds = [tuple(log[i : i + 3]) for i in range(0, len(log), 3)]
    assert rounds.pop() == ("checked",) * 3
    assert len(rounds) == 100
    assert all(sorted(order) == ["a", "b", "c"] for order in rounds)
    assert len(set(rounds)) == 6


def test_a_block_shares_the_hash_seeds_that_the_user_left_unset(tmp_path):
    def env(label, block):
        sample = CostSample("", label, "case", Status.OK, block=block)
        clock = TurnClock(SimpleNamespace(env={"PERL_HASH_SEED": "7"}), sample, tmp_path)
        return clock.around(Command(["python"])).env

    assert env("glibc", 1) == env("mine", 1) != env("glibc", 2)
    assert list(env("glibc", 1)) == ["PYTHONHASHSEED"]


def test_a_turn_that_ends_before_the_workload_has_begun_takes_no_time_off(tmp_path):
    for _ in range(10):
        command = Command(["/bin/true"], in_turns=True)
        with Tree(native.build_launcher(), command, tmp_path, {}) as tree:
            tree.take_turn(1e-9)
            time.sleep(0.05)
            tree.proceed()
            assert tree.wait().seconds > 0

"""Starts a server under the allocator, puts a load on it from outside, and stops it.

The server alone is preloaded and measured. It is sent nothing until its own processes are known
to hold the port, so a server that someone else runs is never touched.
"""

import re
import resource
import signal
import time
from dataclasses import dataclass, replace
from pathlib import Path

from allocbench.base import template
from allocbench.execute import accounts, messages
from allocbench.execute.launcher import Command, Tree, tail
from allocbench.execute.turns import Playing
from allocbench.execute.workbench import Result
from allocbench.measure.cost import scores
from allocbench.measure.cost.attempt import Attempt
from allocbench.measure.cost.suites.servers import endpoints, manifest, processes
from allocbench.model.cost import CpuSplit, Step
from allocbench.model.samples import Failed, Status
from allocbench.model.servers import Question, Server

_POLL_SECONDS = 0.02
_SETTLE_SECONDS = 0.05
_STOP_SECONDS = 10
_OPEN_FILES = 65536


def perform(attempt: Attempt) -> Playing[None]:
    case, server = attempt.case, attempt.case.details.server
    assert server
    scratch = Path(attempt.variables["scratch"])
    used = {name for _, text in case.texts() for name in template.names(text)}
    port = server.port or (endpoints.free_port() if "port" in used else 0)
    endpoint = endpoints.Endpoint(port, scratch / "server.sock")
    endpoint.check_unused()
    server_cpus, client_cpus = processes.split_cpus(case.threads if case.threaded else None)
    connections = case.params.get("connections", "")
    most_threads = int(connections) if connections.isdecimal() else len(client_cpus)
    attempt.variables.update(
        port=str(port), client_threads=str(min(len(client_cpus), most_threads))
    )
    attempt.variables["socket"] = endpoints.socket_name(endpoint.path, attempt.cwd)

    command = _prepare(attempt, server, server_cpus)
    watched = attempt.instrument.around_server(command)
    with attempt.start(watched) as running:
        if watched.in_turns:
            running.tree.proceed()
        session = _Session(attempt, server, endpoint, running.tree, server_cpus, client_cpus)
        try:
            outcome: dict[str, float] | Failed = yield from session.run()
        except Failed as failed:
            outcome = failed
        asked_ns = time.monotonic_ns()
        killed = _stop(running.tree, gently=session.answered)
        result = running.wait()
    usage = result.usage
    early = usage.end_ns < asked_ns
    obeyed = usage.signal == signal.SIGTERM or usage.exit_status == 128 + signal.SIGTERM
    if not early and (killed or obeyed):
        result = replace(result, usage=replace(usage, exit_status=case.exit_status, signal=None))
    # The server's own failure is the cause of whatever its client saw.
    _judge(attempt, server, command, result)
    if early:
        when = "it was asked to" if session.answered else "it answered"
        raise Failed(Status.EXIT, f"the server ended before {when}; it must stay in the foreground")
    if isinstance(outcome, Failed):
        raise outcome
    attempt.instrument.read([result], outcome)
    attempt.sample.cpus = CpuSplit(server_cpus, client_cpus)


def _prepare(attempt: Attempt, server: Server, cpus: list[int]) -> Command:
    attempt.write_files()
    *setup, step = attempt.case.steps
    for earlier in setup:
        attempt.assist(attempt.command(earlier), Status.SETUP)
    command = attempt.command(step)
    program = manifest.locate(command.argv[0], attempt.case.env)
    account = accounts.unprivileged() if server.unprivileged else None
    if account:
        scratch = Path(attempt.variables["scratch"])
        for path in (scratch, *scratch.rglob("*")):
            if not path.is_symlink():
                account.give(path)
    return replace(
        command,
        argv=[program, *command.argv[1:]],
        cpus=cpus,
        account=account,
        limits={resource.RLIMIT_NOFILE: _OPEN_FILES},
    )


def _stop(tree: Tree, gently: bool) -> bool:
    """Stop the server, and return whether it had to be killed."""
    if gently:
        tree.send_signal()
        deadline = time.monotonic() + _STOP_SECONDS
        while tree.running and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
    stubborn = tree.running
    tree.kill()
    return stubborn


def _judge(attempt: Attempt, server: Server, command: Command, result: Result) -> None:
    if failure := result.failure(attempt.case.exit_status):
        denied = command.account and "permission denied" in failure.detail.lower()
        hint = (
            "; it runs as nobody, who must be able to reach its files and TMPDIR" if denied else ""
        )
        raise Failed(failure.status, f"the server: {failure.detail}{hint}")
    said = scores.text_of([result])
    logged = re.search(server.log_errors, said, re.MULTILINE) if server.log_errors else None
    if complaint := messages.misuse(said) or (logged and logged[0]):
        raise Failed(Status.SERVER_ERROR, f"the server logged: {complaint[:200]}")


@dataclass
class _Session:
    """The client's side of one sample."""

    attempt: Attempt
    server: Server
    endpoint: endpoints.Endpoint
    tree: Tree
    server_cpus: list[int]
    client_cpus: list[int]
    answered: bool = False

    def run(self) -> Playing[dict[str, float]]:
        self._wait_until_ready("after its start")
        self.answered = True
        seen = self._lasting_processes()
        try:
            if self.server.warm_up:
                yield from self._load(self._client(self.server.warm_up), "the warm-up")
                seen |= self._lasting_processes()
            return (yield from self._measure())
        finally:
            # This takes the place of any other failure, since it explains a client's errors.
            lost = seen.difference(processes.descendants(self.tree.pid))
            if lost and self.tree.running and not self.server.recycles:
                raise Failed(
                    Status.WORKER_DIED,
                    f"{len(lost)} of the server's {len(seen)} processes ended under load (if it "
                    "retires them on purpose, set recycles = true)",
                )

    def _lasting_processes(self) -> set[int]:
        """Return the server's processes, without short-lived helpers such as a start script."""
        first = set(processes.descendants(self.tree.pid))
        time.sleep(_SETTLE_SECONDS)
        return first.intersection(processes.descendants(self.tree.pid))

    def _client(self, argv: list[str]) -> Command:
        command = self.attempt.command(Step(argv))
        return replace(
            command,
            env={**command.env, "no_proxy": f"{endpoints.LOOPBACK},localhost"},
            cpus=self.client_cpus,
            limits={resource.RLIMIT_NOFILE: _OPEN_FILES},
        )

    def _answer(self, question: Question) -> str | None:
        """Return the server's answer, or None if the question's command failed."""
        timeout = self.server.ready_timeout
        if question.send:
            request = self.attempt.expand(question.send)
            return self.endpoint.ask(request, question.expect, timeout)
        if not question.command:
            return "\n".join(tail(self.tree.folder / s, 1 << 20) for s in ("stdout", "stderr"))
        command = replace(self._client(question.command), timeout=timeout)
        result = self.attempt.bench.run(command, None, self.attempt.folder)
        return None if result.failure() else scores.text_of([result])

    def _why_not_ready(self) -> str:
        if not self.endpoint.is_served_by(self.tree.pid):
            where = f"port {self.endpoint.port}" if self.endpoint.port else "its socket"
            return f"it does not listen on {where}"
        if not (ready := self.server.ready):
            return ""
        answer = self._answer(ready)
        if answer is None:
            return f"{ready.command[0]} fails"
        if re.search(ready.expect, answer, re.MULTILINE):
            return ""
        return f"its answer {answer[:60]!r} does not match '{ready.expect}'"

    def _wait_until_ready(self, when: str) -> None:
        deadline = time.monotonic() + self.server.ready_timeout
        while reason := self._why_not_ready():
            if not self.tree.running:
                raise Failed(Status.EXIT, f"the server ended {when}")
            if time.monotonic() > deadline:
                waited = f"{self.server.ready_timeout:g} s"
                raise Failed(Status.NOT_READY, f"the server is not ready {waited} {when}: {reason}")
            time.sleep(_POLL_SECONDS)

    def _load(self, command: Command, name: str) -> Playing[Result]:
        result = yield from self.attempt.load(command, self.tree, name)
        if errors := scores.total(self.server.errors, scores.text_of([result])):
            raise Failed(Status.ERRORS, f"{errors:,.0f} requests failed in {name}")
        return result

    def _served(self) -> float:
        question = self.server.served
        return scores.total(question.expect, self._answer(question) or "") if question else 0

    def _measure(self) -> Playing[dict[str, float]]:
        server, root = self.server, self.tree.pid
        command = self.attempt.instrument.around_load(
            self._client(server.load), processes.descendants(root)
        )
        served, cpu = self._served(), processes.cpu_seconds(root)
        result = yield from self._load(command, "the load")
        self.attempt.sample.seconds = result.usage.seconds
        cpu = processes.cpu_seconds(root) - cpu
        self._wait_until_ready("after the load")

        figures = scores.figures(self.attempt.case.metrics, [result])
        if server.requests:
            requests = scores.total(server.requests, scores.text_of([result]))
            if requests < 1:
                raise Failed(Status.NO_SCORE, f"no requests were counted by '{server.requests}'")
            if server.served and (served := self._served() - served) < requests:
                claim = f"the load claims {requests:,.0f} requests"
                raise Failed(Status.WRONG_OUTPUT, f"{claim}, but the server counted {served:,.0f}")
            figures |= {"requests": requests, "cpu_per_request": cpu / requests * 1e6}
        if server.errors:
            figures["errors"] = 0
        return figures | self._busy(result, cpu)

    def _busy(self, load: Result, server_cpu: float) -> dict[str, float]:
        """Return how busy the server and the client kept their CPUs, in percent."""
        seconds = load.usage.seconds
        client = (load.usage.user_seconds + load.usage.system_seconds) / seconds
        if any("client_threads" in template.names(word) for word in self.server.load):
            capacity = int(self.attempt.variables["client_threads"])
        else:  # one that never used more than a CPU is taken to have one thread
            capacity = len(self.client_cpus) if client > 1.05 else 1
        return {
            "server_busy": 100 * server_cpu / seconds / len(self.server_cpus),
            "client_busy": 100 * client / capacity,
        }

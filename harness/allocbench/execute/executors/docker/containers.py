"""A confined container with a worker in it, which cannot outlive its link to us."""

import os
import socket
import struct
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from docker.types import LogConfig, Mount

from allocbench.base.errors import UserError
from allocbench.execute import channel
from allocbench.execute.executors.docker import archives
from allocbench.execute.executors.docker.engine import FAILURES, Engine, reason
from allocbench.execute.executors.docker.files import CODE, SCRATCH, Files
from allocbench.execute.executors.protocol import Lost
from allocbench.model.provenance import Placement

_LABEL = "allocbench.worker"
# Not the caller, whom the image does not know: some programs crash without a passwd entry.
NOBODY = 65534
_PASSED_ON = ("ALLOCBENCH_MEMORY_METHOD", "CFLAGS", "CXXFLAGS", "LDFLAGS", "QEMU_CPU")
# The shell waits while the code and files arrive, and ends if the link does.
_START = 'read -r _ && PATH="$0$PATH" exec python3 -m allocbench.worker'
_PERFMON_PATH = "/opt/perfmon:"  # holds a perf that may use the capability
_FRAME = struct.Struct(">B3xI")  # the engine's header on each piece of output: stream and size
_STDOUT = 1
_STDERR_BYTES = 2000
_ABANDONED_SECONDS = 3600

Message = dict[str, Any]


class Worker:
    def __init__(self, engine: Engine, container: str, since: int, warnings: list[str]) -> None:
        self.warnings = warnings  # what the engine said as it created the container
        self._engine, self._container, self._since = engine, container, since
        streams = dict.fromkeys(("stdin", "stdout", "stderr", "stream"), 1)
        self._attachment: Any = engine.api.attach_socket(container, streams)
        # The SDK gives a file over a plain socket, but for TLS and SSH the socket itself.
        self._socket: socket.socket = getattr(self._attachment, "_sock", self._attachment)
        self._socket.settimeout(channel.PATIENCE_SECONDS)
        self._lines, self._stderr = channel.Lines(), b""
        self._sending, self._closed = threading.Lock(), threading.Event()

    def begin(self) -> None:
        self._send(b"\n")
        threading.Thread(target=self._ping, daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def _send(self, data: bytes) -> None:
        with self._sending, suppress(OSError):  # the next read tells what became of the worker
            self._socket.sendall(data)

    def _ping(self) -> None:
        while not self._closed.wait(channel.PING_SECONDS):
            self._send(channel.encode(ping=True))

    def _read(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            try:
                piece = self._socket.recv(size - len(data))
            except OSError as error:
                raise self._engine.lost(reason(error)) from None
            if not piece:
                raise self._ending()
            data += piece
        return data

    def _ending(self) -> Lost:
        """Find out from the engine's events why the worker's output ended."""
        filters = {"container": self._container, "event": ["oom", "die"]}
        try:
            until = self._engine.clock() + 1
            events = list(self._engine.api.events(self._since, until, filters, decode=True))
        except FAILURES as error:
            return self._engine.lost(reason(error))
        if any(event["Action"] == "oom" for event in events):
            return Lost("the container ran out of memory and was killed; raise --memory-limit")
        if said := self._stderr.decode(errors="replace").strip().rpartition("\n")[2]:
            return Lost(f"the container stopped ({said}); if its image is old, build it again")
        return Lost("the container was killed") if events else self._engine.lost("link closed")

    def ask(self, on_event: Callable[[Message], None] = lambda _: None, **request: Any) -> Any:
        self._send(channel.encode(**request))
        while True:
            stream, size = _FRAME.unpack(self._read(_FRAME.size))
            data = self._read(size)
            if stream != _STDOUT:
                self._stderr = (self._stderr + data)[-_STDERR_BYTES:]
                continue
            messages = self._lines.feed(data)
            for message in messages:
                if "error" in message:
                    raise UserError(f"in the container: {message['error']}")
                if "reply" in message:
                    return message["reply"]
                on_event(message)


def _sweep(engine: Engine) -> None:
    """Remove containers that never started. The engine removes only those that have run."""
    for found in engine.api.containers(all=True, filters={"label": _LABEL, "status": "created"}):
        if found["Created"] < engine.clock() - _ABANDONED_SECONDS:
            with suppress(*FAILURES):
                engine.api.remove_container(found["Id"], v=True)


def _create(
    engine: Engine, image: str, placement: Placement, files: Files, capabilities: list[str]
) -> tuple[str, list[str]]:
    """Create a container, and return its id and the engine's warnings."""
    mounts = [Mount(str(path), None) for path in files.volumes]
    mounts += [Mount(str(path), str(path), "bind", read_only=True) for path in files.bound]
    confinement = engine.api.create_host_config(
        auto_remove=True,
        cap_drop=["ALL"],
        cap_add=capabilities,
        # A user other than root can get a capability only from a file, which this option forbids.
        security_opt=[] if capabilities else ["no-new-privileges"],
        network_mode="none",
        read_only=True,
        mounts=mounts,
        cpuset_cpus=placement.cpuset,
        mem_limit=placement.memory_limit,
        memswap_limit=placement.memory_limit,  # no swap, which would hide in the timings
        log_config=LogConfig(type="none"),
    )
    env = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    env |= {"PYTHONPATH": f"{CODE}/harness", "TMPDIR": str(SCRATCH), "HOME": str(SCRATCH)}
    created = engine.api.create_container(
        image,
        entrypoint=["/bin/sh", "-c", _START],
        command=[_PERFMON_PATH if capabilities else ""],
        environment=env,
        user=f"{NOBODY}:{NOBODY}",
        hostname=engine.info["Name"][:63],
        working_dir="/",
        stdin_open=True,  # which the engine closes when our link to it does
        labels={_LABEL: str(os.getpid())},
        host_config=confinement,
        use_config_proxy=False,
    )
    return str(created["Id"]), created.get("Warnings") or []


def _check_limits(engine: Engine, container: str, placement: Placement, said: list[str]) -> None:
    """Refuse a container that lacks a limit. An engine drops one that it cannot enforce."""
    kept = engine.api.inspect_container(container)["HostConfig"]
    limits = {
        "--cpuset": (placement.cpuset, kept.get("CpusetCpus")),
        "--memory-limit": (placement.memory_limit, kept.get("Memory")),
    }
    if dropped := [flag for flag, (asked, given) in limits.items() if asked and not given]:
        why = f" ({' '.join(said)})" if said else ""
        raise UserError(
            f"the Docker engine at {engine.address} cannot apply {' or '.join(dropped)}{why}; "
            "use another engine, or run without that limit"
        )


@contextmanager
def start(
    engine: Engine, image: str, placement: Placement, files: Files, capabilities: list[str]
) -> Iterator[Worker]:
    _sweep(engine)
    since = engine.clock() - 1
    container, warnings = _create(engine, image, placement, files, capabilities)
    worker = None
    try:
        _check_limits(engine, container, placement, warnings)
        worker = Worker(engine, container, since, warnings)
        engine.api.start(container)
        # Always the caller's own code, so that an old image cannot measure old allocators.
        with archives.packed(archives.own_code(), sources_only=True) as code:
            engine.api.put_archive(container, str(CODE), code)
        for volume, members in files.copied.items():
            with archives.packed(members) as archive:
                engine.api.put_archive(container, str(volume), archive)
        worker.begin()
        yield worker
    finally:
        _remove(engine, container, worker)


def _remove(engine: Engine, container: str, worker: Worker | None) -> None:
    if worker:
        worker.close()
    engine.api.timeout = channel.PING_SECONDS
    deadline = time.monotonic() + channel.PING_SECONDS
    with suppress(*FAILURES):
        engine.api.remove_container(container, v=True, force=True)
    # The engine may be removing it already, and then refuses us. It is gone when asking fails.
    with suppress(*FAILURES):
        while engine.api.inspect_container(container) and time.monotonic() < deadline:
            time.sleep(0.1)

"""Finds what stands in the way of a workload taking turns with copies of itself."""

from dataclasses import replace
from pathlib import Path

from allocbench.execute.launcher import Command
from allocbench.execute.workbench import Result
from allocbench.measure.cost.instruments import Instrument

# A wait goes by while its process is stopped, so this much of the time would be left out.
_MOST_IDLE_SHARE = 0.05
# By the kinds of use in native/screen.c. Each phrase completes "it".
_PHRASES = {
    "write": "writes to {}",
    "lock": "locks {}",
    "bind": "listens on {}",
    "connect": "connects to {}",
    "network": "uses the network",
    "ipc": "uses a named semaphore, message queue or shared memory segment",
    "io_uring": "uses io_uring, which hides what it opens",
    "timer": "sets a timer",
    "stop": "stops processes, or watches for stopped ones",
    "unknown": "hides its system calls",
}
# A server waits for its load and times its connections, and both sides use a port of our choosing.
_USUAL_IN_SERVERS = {"network", "timer"}
# Any number of processes can use these at once. The sockets answer questions about users and hosts.
_HARMLESS = (
    *("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"),
    *("/dev/stdout", "/dev/stderr", "/dev/fd", "/proc/self", "/proc/thread-self"),
    *("/run/nscd", "/var/run/nscd", "/run/systemd/userdb", "/var/lib/sss/pipes"),
)


class Screen(Instrument):
    """Leaves the first obstacle that it finds in the sample."""

    _is_server = False

    def around(self, command: Command) -> Command:
        return replace(command, screened=True)

    def around_server(self, command: Command) -> Command:
        self._is_server = True
        return self.around(command)

    def around_load(self, command: Command, server: list[int]) -> Command:
        return self.around(command)

    def _is_private(self, name: str) -> bool:
        if not name.startswith("/"):
            return False
        if ".." not in Path(name).parts and any(map(Path(name).is_relative_to, _HARMLESS)):
            return True
        # The witness's record lies beside the sample's folder, and its name begins with the same.
        path, folder = Path(name).resolve(), self.folder.resolve()
        is_record = path.parent == folder.parent and path.name.startswith(f"{folder.name}-")
        return is_record or path.is_relative_to(folder)

    def _obstacle(self, result: Result, is_load: bool) -> str:
        for kind, path in result.usage.uses:
            own_port = not path and kind == ("connect" if is_load else "bind")
            if self._is_server and (kind in _USUAL_IN_SERVERS or own_port):
                continue
            if not self._is_private(path):
                return _PHRASES[kind].format(path or "something that others can reach")
        if not self._is_server and (share := result.usage.idle_share) > _MOST_IDLE_SHARE:
            return f"sleeps or waits for {share:.0%} of its time"
        return ""

    def notice(self, result: Result, is_load: bool) -> None:
        self.sample.obstacle = self.sample.obstacle or self._obstacle(result, is_load)

    def read(self, results: list[Result], figures: dict[str, float]) -> None:
        """There is nothing to measure."""

"""Finds the children of a workload that ended badly without being told to end."""

import signal
from collections import Counter
from pathlib import Path

from allocbench.execute.launcher import Usage
from allocbench.execute.testimony import End, Testimony
from allocbench.model.cost import Death

# Any other signal, such as SIGPIPE or SIGTERM, is an ordinary way to end a helper.
_CRASHES = {
    *(signal.SIGABRT, signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE),
    *(signal.SIGTRAP, signal.SIGSYS, signal.SIGKILL, signal.SIGXCPU, signal.SIGXFSZ),
}
_SHELL_SIGNALS = range(129, 160)  # a shell passes on its child's signal as 128 plus the number


def _unprovoked(end: End, testimony: Testimony) -> bool:
    if end.code in _SHELL_SIGNALS:
        number = end.code - 128
        return number in _CRASHES and all(sent.number != number for sent in testimony.signals)
    received = {
        sent.number
        for sent in testimony.signals
        if sent.target == end.pid or not end.pid or (sent.target <= 0 and sent.sender != end.pid)
    }
    return -end.code in _CRASHES - received if end.code < 0 else not received


def deaths(testimony: Testimony, usage: Usage) -> list[Death]:
    """Combine what parents learnt of their children with what the launcher saw itself."""
    programs = dict(usage.programs) | {start.pid: start.program for start in testimony.starts}
    awaited = {end.pid for end in testimony.ends}
    ends = testimony.ends + [
        End(pid, programs.get(pid, ""), -number)
        for pid, number in usage.killed.items()
        if number and pid not in awaited
    ]
    counts = Counter((Path(e.program).name, e.code) for e in ends if _unprovoked(e, testimony))
    return [Death(program, code, count) for (program, code), count in counts.items()]

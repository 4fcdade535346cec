"""Runs a command under an allocator inside gdb, on the user's terminal."""

import shlex
import shutil
import signal
import subprocess
from collections.abc import Mapping, Sequence

from allocbench.base.errors import UserError
from allocbench.execute.launcher import Command


def find() -> str:
    if not (found := shutil.which("gdb")):
        raise UserError("gdb was not found; install the package gdb")
    return found


def run(command: Command, base_env: Mapping[str, str], arguments: Sequence[str]) -> int:
    """Return gdb's exit status. The command's variables, with its preload, do not reach gdb."""
    variables = ["env", *map("=".join, command.env.items())]
    given = f"{shlex.join(command.argv[1:])} <{shlex.quote(str(command.stdin or '/dev/null'))}"
    settings = [
        f"set exec-wrapper {shlex.join(variables)}",
        f"set args {given}",
        "set disable-randomization off",
        "set breakpoint pending on",
        "run",
    ]
    words = [find(), "-q", *(word for each in settings for word in ("-ex", each)), *arguments]
    env = {**base_env, **command.private_env, "SHELL": "/bin/sh"}  # which the quoting is for
    # Ctrl-C is for gdb. A handler, unlike SIG_IGN, is not inherited.
    previous = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        done = subprocess.run([*words, "--se", command.argv[0]], cwd=command.cwd, env=env)
    finally:
        signal.signal(signal.SIGINT, previous)
    return done.returncode

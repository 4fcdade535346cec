"""Reads SPEC's speccmds.cmd and compare.cmd: one directive or invocation a line."""

import itertools
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

_STREAM_FLAGS = ("-i", "-o", "-e")
_IGNORED_WITH_VALUE = ("-N", "-b", "-u", "-S")
_REDIRECTION = re.compile(r"\d?(<|>>?)(.*)")


@dataclass(frozen=True)
class Invocation:
    argv: list[str]
    cwd: Path
    stdin: str
    stdout: str
    stderr: str


@dataclass
class Script:
    env: dict[str, str] = field(default_factory=dict)  # the user's own: never log or store it
    invocations: list[Invocation] = field(default_factory=list)


def _variable(text: str, following: Iterator[str]) -> tuple[str, str]:
    """Read `NAME value` from an -E line. A quoted value may go on over the following lines."""
    name, _, value = text.partition(" ")
    if not value.startswith("'"):
        return name, value
    while len(value) < 2 or not value.endswith("'"):
        line = next(following, None)
        if line is None:
            raise ValueError(f"the value of {name} has no closing quote")
        value += f"\n{line}"
    return name, value[1:-1].replace("'\\''", "'")


def _without_redirections(words: list[str]) -> list[str]:
    """Drop the shell redirections with which SPEC CPU 2017 repeats its -i, -o and -e flags."""
    kept, rest = [], iter(words)
    for word in rest:
        if not (redirection := _REDIRECTION.fullmatch(word)):
            kept.append(word)
        elif not redirection[2]:
            next(rest, None)
    return kept


def read(path: Path) -> Script:
    """Read a script, or raise ValueError with a message that quotes no variable's value."""
    script, cwd = Script(), path.parent
    lines = iter(path.read_text(errors="surrogateescape").split("\n"))
    for line in lines:
        if line.startswith("-E "):
            script.env.update([_variable(line[3:], lines)])
        elif line.startswith("-C "):
            cwd = path.parent / line[3:].strip()
        elif line.strip() and not line.startswith(("#", *_IGNORED_WITH_VALUE)):
            words, streams = shlex.split(line), {}
            # Flags end at the program, which may have an -o or -i of its own.
            while words and words[0].startswith("-"):
                flag = words.pop(0)
                if flag in _STREAM_FLAGS and words:
                    streams[flag] = words.pop(0)
            if argv := _without_redirections(words):
                names = map(streams.get, _STREAM_FLAGS, itertools.repeat(""))
                script.invocations.append(Invocation(argv, cwd, *names))
    if not script.invocations:
        raise ValueError("it holds no command")
    return script

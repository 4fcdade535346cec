"""The machine that will perform a plan, as seen while the plan is made.

It need not be this one: a container has other programs and libraries, and a remote engine may have
another architecture. Planning therefore asks here, and not `host` or `shutil.which`.
"""

import functools
import importlib
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

from allocbench.base import host

_P = ParamSpec("_P")
_R = TypeVar("_R")
Question = dict[str, Any]

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc", "/dev", "/proc", "/sys")
_elsewhere: ContextVar[Callable[[Question], Any] | None] = ContextVar("elsewhere", default=None)


@contextmanager
def answered_by(ask: Callable[[Question], Any]) -> Iterator[None]:
    token = _elsewhere.set(ask)
    try:
        yield
    finally:
        _elsewhere.reset(token)


def on_target(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Run a module-level function on the target. Its arguments and result must be JSON."""

    @functools.wraps(function)
    def asked(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        if ask := _elsewhere.get():
            name = {"module": function.__module__, "function": function.__name__}
            return cast(_R, ask(name | {"args": args, "kwargs": kwargs}))
        return function(*args, **kwargs)

    return asked


def answer(question: Question) -> Any:
    function = getattr(importlib.import_module(question["module"]), question["function"])
    return function(*question["args"], **question["kwargs"])


def owns(path: Path) -> bool:
    """Whether a path is the system's, and so means the target's own file, not a copy of ours."""
    return any(map(path.is_relative_to, _SYSTEM)) and not path.is_relative_to("/usr/local")


@on_target
def arch() -> str:
    return host.arch()


@on_target
def cpus() -> int:
    return host.cpus()


@on_target
def _which(word: str, path: str | None) -> str | None:
    return shutil.which(word, path=path)


def which(word: str, path: str | None = None) -> str | None:
    """`shutil.which` on the target. A program of the user's own is sent there, so it counts."""
    if "/" in word and not owns(Path(word)):
        return shutil.which(word)
    return _which(word, path)

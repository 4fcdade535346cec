"""The machine that will perform a plan, as seen while the plan is made.

It need not be this one: a container has other programs and libraries, and a remote engine may have
another architecture. Planning therefore asks here, and not `host` or `shutil.which`.
"""

import functools
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

from allocbench.base import host

_P = ParamSpec("_P")
_R = TypeVar("_R")
Question = tuple[str, Sequence[Any], dict[str, Any]]  # a function's name and its arguments

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc", "/dev", "/proc", "/sys")
_questions: dict[str, Callable[..., Any]] = {}
_elsewhere: ContextVar[Callable[[Question], Any] | None] = ContextVar("elsewhere", default=None)


@contextmanager
def answered_by(ask: Callable[[Question], Any]) -> Iterator[None]:
    token = _elsewhere.set(ask)
    try:
        yield
    finally:
        _elsewhere.reset(token)


def on_target(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Make a function run on the target machine. Its arguments and result must be JSON values.

    The worker on that machine can answer only for functions whose modules it has imported.
    """
    name = f"{function.__module__}.{function.__name__}"
    _questions[name] = function

    @functools.wraps(function)
    def asked(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        if ask := _elsewhere.get():
            return cast(_R, ask((name, args, kwargs)))
        return function(*args, **kwargs)

    return asked


def answer(question: Question) -> Any:
    name, args, kwargs = question
    return _questions[name](*args, **kwargs)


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
    """Find a program on the target. The user's own programs count, as they are sent there."""
    if "/" in word and not owns(Path(word)):
        return shutil.which(word)
    return _which(word, path)

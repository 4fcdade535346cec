"""The one TOML reader. Every error names the file and the key."""

from __future__ import annotations

import math
import re
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from allocbench.base.errors import UserError, suggest

T = TypeVar("T")
_LARGEST_FILE = 1 << 20
# These keys hold data or patterns, which are never passed to the system.
_MAY_HOLD_NUL = {"files", "send", "expect", "keep", "drop", "before", "pattern"}
_MOST_SECONDS = 10**9
_TYPE_NAMES = {
    str: "a string",
    int: "a whole number",
    bool: "true or false",
    list: "a list",
    dict: "a table",
}


def read_text(path: Path) -> str:
    """Read a small text file as people save it: with or without a BOM, with LF or CRLF."""
    try:
        with path.open("rb") as file:
            data = file.read(_LARGEST_FILE + 1)
        if len(data) > _LARGEST_FILE:
            raise UserError(f"{path}: larger than 1 MiB, so it cannot be a manifest")
        utf16 = data.startswith((b"\xff\xfe", b"\xfe\xff"))
        return data.decode("utf-16" if utf16 else "utf-8-sig").replace("\r\n", "\n")
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UserError(f"{path}: not UTF-8 text; save it as UTF-8") from None


def read(path: Path) -> Table:
    return parse(read_text(path), path)


def parse(text: str, path: Path) -> Table:
    try:
        table = Table(path, "", tomllib.loads(text))
        _check_values(table, table.data, ())
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{path}: not valid TOML: {error}") from None
    except RecursionError:
        raise UserError(f"{path}: not valid TOML: it is nested too deeply") from None
    except ValueError:
        raise UserError(f"{path}: not valid TOML: a number has too many digits") from None
    return table


def _check_values(table: Table, value: object, keys: tuple[str, ...]) -> None:
    """Refuse what TOML's reader accepts but no command, path or variable can hold."""
    if isinstance(value, dict):
        for key, inner in value.items():
            _check_values(table, key, keys[:-1])
            _check_values(table, inner, (*keys, key))
    elif isinstance(value, list):
        for inner in value:
            _check_values(table, inner, keys)
    elif isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise table.error(".".join(keys), "the number is too large")
    elif isinstance(value, str) and "\0" in value and _MAY_HOLD_NUL.isdisjoint(keys[-2:]):
        raise table.error(".".join(keys) or "a key", "it holds a NUL character; remove that")


@dataclass(frozen=True)
class Table:
    """A TOML table that knows where it came from. Call `allow` first, to catch misspelt keys."""

    path: Path
    prefix: str
    data: dict[str, Any]

    def __contains__(self, key: str) -> bool:
        return key in self.data

    def error(self, key: str, problem: str) -> UserError:
        return UserError(f"{self.path}: {self.prefix}{key}: {problem}")

    def allow(self, *keys: str) -> Table:
        for key in self.data:
            if key not in keys:
                raise self.error(key, f"unknown key; {suggest(key, keys)}")
        return self

    def get(self, key: str, kind: type[T], default: T | None = None) -> T:
        """Return the value of `key`, which is required unless there is a default."""
        value = self.data.get(key, default)
        if value is None:
            raise self.error(key, f"missing; it must be {_TYPE_NAMES[kind]}")
        if not isinstance(value, kind) or (isinstance(value, bool) and kind is not bool):
            raise self.error(key, f"must be {_TYPE_NAMES[kind]}, not {value!r}")
        return value

    def seconds(self, key: str, default: float) -> float:
        """Return a length of time. One of over 30 years is cut, as timers cannot hold it."""
        value = self.data.get(key, default)
        if type(value) not in (int, float) or not 0 < value < math.inf:
            raise self.error(key, f"must be a number above 0, not {value!r}")
        return float(min(value, _MOST_SECONDS))

    def count(self, key: str, default: int) -> int:
        value = self.get(key, int, default)
        if value < 1:
            raise self.error(key, f"must be at least 1, not {value}")
        return value

    def choice(self, key: str, choices: Iterable[str], default: str | None = None) -> str:
        value, known = self.get(key, str, default), list(choices)
        if value not in known:
            raise self.error(key, f"unknown value '{value}'; {suggest(value, known)}")
        return value

    def pattern(self, key: str, default: str | None = None, on_bytes: bool = False) -> str:
        value = self.get(key, str, default)
        try:
            re.compile(value.encode() if on_bytes else value)
        except (re.error, ValueError, OverflowError, RecursionError) as error:
            raise self.error(
                key, f"not a regular expression{' for bytes' * on_bytes}: {error}"
            ) from None
        return value

    def items(self, key: str, kind: type[T]) -> list[T]:
        """Return a list whose items must all be of one type. An absent key gives an empty list."""
        values: list[Any] = self.get(key, list, [])
        for value in values:
            if type(value) is not kind:
                raise self.error(key, f"each item must be {_TYPE_NAMES[kind]}, not {value!r}")
        return values

    def table(self, key: str) -> Table:
        return Table(self.path, f"{self.prefix}{key}.", self.get(key, dict, {}))

    def tables(self, key: str) -> dict[str, Table]:
        parent = self.table(key)
        return {name: parent.table(name) for name in parent.data}

    def scalars(self, key: str) -> dict[str, str]:
        """Return a table of strings and numbers, with every value as text."""
        table = self.table(key)
        for name, value in table.data.items():
            if type(value) not in (str, int, float):
                raise table.error(name, f"must be a string or a number, not {value!r}")
        return {name: str(value) for name, value in table.data.items()}

"""Parses stored JSON, checks its types, and says on which line a fault lies."""

import json
import re
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from typing import Any, TypeVar

import msgspec

Keys = tuple[str | int, ...]  # from the top of a document to one of its values

_T = TypeVar("_T")
_BETWEEN = re.compile(r"[\s,:]*")
_STEP = re.compile(r"\.(\w+)|\[(\d+)\]")


class Damage(Exception):
    def __init__(self, problem: str, keys: Keys = (), line: int | None = None) -> None:
        where = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys)
        super().__init__(f"{where.lstrip('.')}: {problem}" if where else problem)
        self.keys, self.line = keys, line


def parse(data: bytes) -> Any:
    try:
        return msgspec.json.decode(data)
    except (ValueError, RecursionError):
        # The slower parser takes a BOM, and the escapes of a file name that is not UTF-8.
        try:
            return json.loads(data)
        except json.JSONDecodeError as error:
            raise Damage(f"not valid JSON ({error.msg})", line=error.lineno) from None
        except UnicodeDecodeError as error:
            raise Damage("not UTF-8 text", line=data.count(b"\n", 0, error.start) + 1) from None
        except (ValueError, RecursionError):
            raise Damage(
                "not valid JSON (too long a number, or nested too deeply)", line=1
            ) from None


def typed(value: Any, shape: type[_T], *keys: str | int) -> _T:
    """Convert a parsed value to that type. `keys` say where in its document the value is."""
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        problem, _, path = str(error).partition(" - at `$")
    except UnicodeError:
        problem, path = "A key is not text", ""
    # The path does not name the key of a mapping, so it is followed only that far.
    named, mapping, rest = path.rstrip("`").partition("[...]")
    steps = (name or int(index) for name, index in _STEP.findall(named))
    within = f" at [...]{rest}" if mapping and rest else " among its values" if mapping else ""
    raise Damage(problem[0].lower() + problem[1:] + within, (*keys, *steps))


def refuse_unknown_keys(value: Any, made: Any, *keys: str | int) -> None:
    """Refuse keys that `typed` dropped. A misspelt key would otherwise become a default."""
    if is_dataclass(made):
        made = {field.name: getattr(made, field.name) for field in fields(made)}
    if isinstance(made, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            if isinstance(made, dict) and key not in made:
                raise Damage("unknown key", (*keys, key))
            refuse_unknown_keys(value[key], made[key], *keys, key)


def _members(text: str, start: int) -> Iterator[tuple[str | int, int]]:
    """Yield each key of the object or array at `start`, with the position of its value."""

    def after(position: int) -> int:
        gap = _BETWEEN.match(text, position)
        return gap.end() if gap else position

    decoder, position, index = json.JSONDecoder(), after(start + 1), 0
    while text[start] in "{[" and text[position] not in "}]":
        key = index
        if text[start] == "{":
            key, position = decoder.raw_decode(text, position)
        yield key, (position := after(position))
        position, index = after(decoder.raw_decode(text, position)[1]), index + 1


def line_of(data: bytes, keys: Keys) -> int:
    """Return the line of a value in a valid document, or else that of its nearest container."""
    text = data.decode(json.detect_encoding(data), "surrogatepass")
    position = len(text) - len(text.lstrip())
    for wanted in keys:
        found = next((at for key, at in _members(text, position) if key == wanted), None)
        if found is None:
            break
        position = found
    return text.count("\n", 0, position) + 1

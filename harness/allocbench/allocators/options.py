"""Reads options.def, the file in which an allocator's C code declares options and presets."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from allocbench.base.errors import UserError, suggest, unknown
from allocbench.base.toml import read_text

PRESET = "preset"
DEFAULT_PRESET = "default"

_STRING = r'"(?:\\.|[^"\\])*"'
_COMMENT = re.compile(rf"({_STRING})|/\*.*?\*/|//[^\n]*", re.DOTALL)
_TEXT = rf"\s*((?:{_STRING}\s*)+)"
_NUMBER = r"\s*(-?\d+)[uUlL]*\s*"
_ENTRY = re.compile(
    rf"AB_OPTION\s*\(\s*(\w+)\s*,{_NUMBER},{_NUMBER},{_NUMBER},{_TEXT}\)"
    rf"|AB_CHOICE\s*\(\s*(\w+)\s*,{_TEXT},{_TEXT},{_TEXT}\)"
    rf"|AB_PRESET\s*\(\s*(\w+)\s*,{_TEXT},{_TEXT}\)"
    r"|(\S)"
)


@dataclass(frozen=True)
class Option:
    name: str
    default: str
    meaning: str
    minimum: int = 0
    maximum: int = 0
    choices: tuple[str, ...] = ()

    @property
    def range(self) -> str:
        return "|".join(self.choices) or f"{self.minimum} to {self.maximum}"

    def validate(self, allocator: str, value: str) -> str:
        """Return the value as the library will read it, or refuse it."""
        where = f"{allocator}: option {self.name} cannot be '{value}'"
        if self.choices:
            if value not in self.choices:
                raise UserError(f"{where}; {suggest(value, self.choices)}")
            return value
        if not re.fullmatch(r"-?[0-9]{1,20}", value) or not (
            self.minimum <= int(value) <= self.maximum
        ):
            raise UserError(f"{where}; give a whole number from {self.range}")
        return str(int(value))


@dataclass(frozen=True)
class Preset:
    """A named set of option values."""

    name: str
    settings: dict[str, str]
    meaning: str


def _join(literals: str) -> str:
    text = "".join(literal[1:-1] for literal in re.findall(_STRING, literals))
    return re.sub(r"\\(.)", r"\1", text)


def _declarations(path: Path) -> Iterator[tuple[str, re.Match[str]]]:
    """Yield each declaration in the file, if it exists, with its place for error messages."""
    if not path.exists():
        return
    # A comment is replaced by its own line breaks, so that line numbers stay right.
    text = _COMMENT.sub(lambda m: m[1] or " " + "\n" * m[0].count("\n"), read_text(path))
    for entry in _ENTRY.finditer(text):
        line = text.count("\n", 0, entry.start()) + 1
        if entry[13]:
            raise UserError(
                f'{path}:{line}: expected AB_OPTION(name, default, min, max, "meaning") with '
                'decimal numbers, AB_CHOICE(name, "default", "a|b", "meaning") or '
                'AB_PRESET(name, "option=value,option=value", "meaning")'
            )
        yield f"{path}:{line}", entry


def read(path: Path) -> dict[str, Option]:
    """Return the options that a file declares. A missing file declares none."""
    options = {}
    for _, entry in _declarations(path):
        if entry[1]:
            options[entry[1]] = Option(
                entry[1], entry[2], _join(entry[5]), int(entry[3]), int(entry[4])
            )
        elif entry[6]:
            choices = tuple(_join(entry[8]).split("|"))
            options[entry[6]] = Option(entry[6], _join(entry[7]), _join(entry[9]), choices=choices)
    return options


def read_presets(path: Path, declared: Mapping[str, Option]) -> dict[str, Preset]:
    """Return the presets that a file declares, after checking them against the options."""
    presets: dict[str, Preset] = {}
    for place, entry in _declarations(path):
        if not (name := entry[10]):
            continue
        where = f"{place}: preset {name}"
        if PRESET in declared:
            raise UserError(f"{where} cannot be chosen, since an option is also called {PRESET}")
        if name in presets or name == DEFAULT_PRESET:
            raise UserError(f"{where} already exists; choose another name")
        settings = {}
        for setting in re.findall(r"[^, ]+", _join(entry[11])):
            key, _, value = setting.partition("=")
            if key not in declared:
                raise UserError(f"{where}: {unknown('option', key, declared)}")
            settings[key] = declared[key].validate(where, value)
        presets[name] = Preset(name, settings, _join(entry[12]))
    return presets


def preset_option(presets: Mapping[str, Preset]) -> Option:
    """Return the choice by which a user selects one of these presets."""
    meaning = "a named set of options; options given beside it win"
    return Option(PRESET, DEFAULT_PRESET, meaning, choices=(DEFAULT_PRESET, *presets))

"""Reads options.def, the file in which an allocator's C code declares its options."""

import re
from dataclasses import dataclass
from pathlib import Path

from allocbench.errors import UserError, suggest
from allocbench.manifests.toml import read_text

_STRING = r'"(?:\\.|[^"\\])*"'
_COMMENT = re.compile(rf"({_STRING})|/\*.*?\*/|//[^\n]*", re.DOTALL)
_TEXT = rf"\s*((?:{_STRING}\s*)+)"
_NUMBER = r"\s*(-?\d+)[uUlL]*\s*"
_ENTRY = re.compile(
    rf"AB_OPTION\s*\(\s*(\w+)\s*,{_NUMBER},{_NUMBER},{_NUMBER},{_TEXT}\)"
    rf"|AB_CHOICE\s*\(\s*(\w+)\s*,{_TEXT},{_TEXT},{_TEXT}\)"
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


def _join(literals: str) -> str:
    text = "".join(literal[1:-1] for literal in re.findall(_STRING, literals))
    return re.sub(r"\\(.)", r"\1", text)


def read(path: Path) -> dict[str, Option]:
    """The options declared in a file; none if there is no such file."""
    if not path.exists():
        return {}
    # Comments give way to their own line breaks, so that line numbers stay right.
    text = _COMMENT.sub(lambda m: m[1] or " " + "\n" * m[0].count("\n"), read_text(path))
    options = {}
    for entry in _ENTRY.finditer(text):
        if entry[1]:
            options[entry[1]] = Option(
                entry[1], entry[2], _join(entry[5]), int(entry[3]), int(entry[4])
            )
        elif entry[6]:
            choices = tuple(_join(entry[8]).split("|"))
            options[entry[6]] = Option(entry[6], _join(entry[7]), _join(entry[9]), choices=choices)
        else:
            line = text.count("\n", 0, entry.start()) + 1
            raise UserError(
                f'{path}:{line}: expected AB_OPTION(name, default, min, max, "meaning") with '
                'decimal numbers, or AB_CHOICE(name, "default", "a|b", "meaning")'
            )
    return options

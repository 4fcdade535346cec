"""Reads a user's study.toml into the same experiments that the papers have (docs/studies.md)."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from allocbench.base import toml
from allocbench.base.errors import unknown
from allocbench.measure.cost.suites.manifest import read_words
from allocbench.papers.model import PROFILE, PROTECT, REPLAY, RUN, Experiment, Scale, Workload

NAME = "study.toml"
OUTPUTS, UNPACKED = "figures", "archive"  # the folders of a reproduction that hold no experiment
VERBS = (RUN, PROFILE, PROTECT, REPLAY, "cve verify", "check")
_DRAWING = ("report", "plot")
_PLAIN = re.compile(r"[^\W_][\w-]{0,99}")
_PARAMETER = re.compile(r"(?<!\$)\{(\w+)\}")
_MOST_EXPERIMENTS = 1000
_DEFAULT_OUTPUTS = {
    "report.html": ["report"],
    "tables.tex": ["report"],
    "macros.tex": ["report", "--format", "macros"],
    "plots": ["plot"],
}


@dataclass(frozen=True)
class Source:
    """All that is needed to read a study again. It is stored with the results."""

    text: str
    home: str  # the folder that its relative paths start from
    parameters: dict[str, str] = field(default_factory=dict)  # given with --set
    moved: dict[str, str] = field(default_factory=dict)  # where an archive's sources now lie

    @staticmethod
    def of(path: Path, parameters: Mapping[str, str]) -> "Source":
        return Source(toml.read_text(path), str(path.resolve().parent), dict(parameters))


@dataclass(frozen=True)
class StudyFile:
    title: str
    experiments: list[Experiment]
    left_out: dict[str, str]  # the experiments that lack a parameter
    outputs: dict[str, list[str]]  # the words of a command, by the path that it writes
    names: dict[str, str]  # to show allocators under, by label
    parameters: list[str]
    lacking: dict[str, str]  # for each allocator, the note of an experiment that lacks it

    @property
    def folders(self) -> list[str]:
        return [*(each.workloads[0].name for each in self.experiments), *self.left_out]


class _Reader:
    def __init__(self, table: toml.Table, source: Source) -> None:
        self._table, self._moved = table, source.moved
        self._values = table.scalars("parameters")
        for name in source.parameters.keys() - self._values.keys():
            raise unknown("parameter", name, self._values)
        self._values |= source.parameters
        self.lacking: dict[str, str] = {}

    def _unset(self, words: Sequence[str]) -> str:
        """Return a remedy for the first parameter in these words that has no value."""
        used = (name for word in words for name in _PARAMETER.findall(word))
        return next((f"give --set {n}=VALUE" for n in used if self._values.get(n) == ""), "")

    def _filled(self, word: str) -> str:
        """Other braces stay, since a suite's own placeholders look the same."""
        word = _PARAMETER.sub(lambda found: self._values.get(found[1], found[0]), word)
        olds = "|".join(map(re.escape, sorted(self._moved, key=len, reverse=True))) or "(?!)"
        return re.sub(f"(?<![^=])({olds})(?![^/:])", lambda found: self._moved[found[1]], word)

    def experiment(self, name: str, own: toml.Table) -> Experiment | str:
        """Return the experiment, or why it must be left out."""
        own.allow("command", "allocators")
        words = read_words(own, "command", own.data.get("command"))
        words = words[words[0] == "allocbench" :]
        if not (verb := next((v for v in VERBS if words[: len(v.split())] == v.split()), "")):
            raise own.error("command", f"it must start with one of {', '.join(VERBS)}")
        if remedy := self._unset(words):
            return remedy
        listed = (own if "allocators" in own else self._table).items("allocators", str)
        listed = [] if verb == "cve verify" else listed
        usable = [self._filled(text) for text in listed if not self._unset([text])]
        without = {text: f"Without {text}, which needs a value from --set" for text in listed}
        self.lacking |= {self._filled(text): note for text, note in without.items()}
        notes = [note for text, note in without.items() if self._unset([text])]
        if listed and not usable:
            return self._unset(listed)
        return Experiment(
            workloads=(Workload(name, name, (Scale("", 0),)),),
            allocators=tuple(usable),
            verb=verb,
            flags=tuple(map(self._filled, words[len(verb.split()) :])),
            verbatim=True,
            notes=tuple(notes),
        )

    def outputs(self, folders: Sequence[str]) -> dict[str, list[str]]:
        table, found = self._table.table("outputs"), {}
        if "outputs" not in self._table:
            return {path: [*words, *folders] for path, words in _DEFAULT_OUTPUTS.items()}
        for path, command in table.data.items():
            parts = PurePosixPath(path).parts
            if not parts or parts[0] == "/" or ".." in parts:
                raise table.error(path, "must be a path within the folder of outputs")
            words = read_words(table, path, command)
            if (words := words[words[0] == "allocbench" :])[:1] not in ([v] for v in _DRAWING):
                raise table.error(path, f"it must start with {' or '.join(_DRAWING)}")
            found[path] = list(map(self._filled, words))
        return found


def read(source: Source, path: Path) -> StudyFile:
    """`path` is what errors call the file."""
    table = toml.parse(source.text, path)
    table.allow("title", "allocators", "parameters", "experiments", "outputs", "names")
    tables, reader = table.tables("experiments"), _Reader(table, source)
    if not 0 < len(tables) <= _MOST_EXPERIMENTS:
        raise table.error("experiments", f"give from 1 to {_MOST_EXPERIMENTS} [experiments.NAME]")
    for name in tables:
        if not _PLAIN.fullmatch(name) or name in (OUTPUTS, UNPACKED):
            raise table.error(
                f"experiments.{name}",
                f"its name becomes a folder, so use letters, digits, - and _, and not {OUTPUTS} "
                f"or {UNPACKED}",
            )
    made: Mapping[str, Experiment | str] = {n: reader.experiment(n, t) for n, t in tables.items()}
    return StudyFile(
        title=table.get("title", str, "The study"),
        experiments=[each for each in made.values() if isinstance(each, Experiment)],
        left_out={name: each for name, each in made.items() if isinstance(each, str)},
        outputs=reader.outputs(list(tables)),
        names=table.scalars("names"),
        parameters=list(table.scalars("parameters")),
        lacking=reader.lacking,
    )

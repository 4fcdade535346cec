"""The flags with which `report` and `plot` choose among stored results, declared once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from allocbench.cli import values
from allocbench.model.allocators import BASELINE

if TYPE_CHECKING:
    from allocbench.reports.figures.selecting import Scope

_T = TypeVar("_T")


def _names(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    # A label may hold an equals sign, as rampart:preset=strict does.
    parts = [text.rpartition("=") for text in texts]
    for text, (label, _sign, name) in zip(texts, parts, strict=True):
        if not label or not name.strip():
            raise click.BadParameter(f"'{text}' is not LABEL=NAME, such as 'hm=Hardened malloc'.")
    return {label: name.strip() for label, _sign, name in parts}


_OPTIONS = (
    click.option(
        "-a",
        "--allocator",
        "allocators",
        metavar="LABEL",
        multiple=True,
        help="Only these, in order.",
    ),
    click.option(
        "-b",
        "--benchmark",
        "benchmarks",
        metavar="NAME",
        multiple=True,
        help="Only these benchmarks, probes or CVE cases, in order. Globs work.",
    ),
    click.option(
        "--baseline", metavar="LABEL", default=BASELINE, help="Give ratios to this allocator."
    ),
    click.option(
        "--name",
        "shown_as",
        metavar="LABEL=NAME",
        multiple=True,
        callback=_names,
        help="Show an allocator under another name; repeat for several.",
    ),
)


@dataclass(frozen=True)
class Chosen:
    allocators: tuple[str, ...]
    benchmarks: tuple[str, ...]
    baseline: str
    shown_as: dict[str, str]

    def scope(
        self, folders: Sequence[Path], width: str | None = None, emulated_ratios: bool = False
    ) -> Scope:
        from allocbench.reports.figures import selecting

        inches, labels = selecting.inches(width), selecting.as_list(self.allocators)
        runs = selecting.read(folders, emulated_ratios)
        scope = selecting.Scope(runs, [*self.benchmarks], labels, inches, self.baseline)
        scope.check()
        return scope.renamed(self.shown_as)


def options(function: Callable[..., _T]) -> Callable[..., _T]:
    """Give a command the options, which it receives as `chosen`."""

    @wraps(function)
    def gathered(**flags: Any) -> _T:
        chosen = Chosen(**{field.name: flags.pop(field.name) for field in fields(Chosen)})
        return function(chosen=chosen, **flags)

    return values.declared(_OPTIONS, gathered)

"""Reads cves/<id>/case.toml. docs/cve-replay.md describes the keys."""

import re
from pathlib import Path

from allocbench.base import paths, template, toml
from allocbench.base.errors import UserError, unknown
from allocbench.model.cve import CveCase, CveKind

FOLDER = paths.DATA / "cves"
CLASSES = ("use after free", "double free", "invalid free", "overflow", "over-read")
ERRORS = (
    "read after free",
    "write after free",
    "read out of bounds",
    "write out of bounds",
    "double free",
    "invalid free",
)
CRASH, MARKER = "crash", "marker"

_SHARED_KEYS = (
    *("kind", "software", "version", "class", "cause", "sources", "papers", "verdicts"),
    *("error", "function", "variants"),
)
_OWN_KEYS = {
    CveKind.MODEL: ("generic", "converted", "under_glibc", "program"),
    CveKind.REAL: (
        *("vulnerable", "fixed", "fixed_status", "command", "libraries", "inputs"),
        *("env", "private_allocator", "marker", "accesses", "vulnerable_status"),
    ),
}
_PLACEHOLDERS = {"prefix", "case", "spray", "rounds"}
_EXACT_BUILD = re.compile(r"\w[\w.-]*=[\w.]+=\w+")
_MOST_ATTEMPTS = 1024
_LONGEST_OVERRUN = 1 << 20


def _packages(table: toml.Table, key: str) -> list[str]:
    specs = table.items(key, str)
    if not specs or not all(map(_EXACT_BUILD.fullmatch, specs)):
        raise table.error(key, "must list conda-forge packages, each as name=version=build")
    return specs


def _variants(table: toml.Table, real: bool) -> dict[str, dict[str, int]]:
    found = {}
    keys = ("spray", "rounds") if real else ("spray", "rounds", "longest_overrun")
    for name, variant in table.tables("variants").items():
        counts = found[name] = {key: variant.allow(*keys).count(key, 1) for key in variant.data}
        if max(counts.get("spray", 1), counts.get("rounds", 1)) > _MOST_ATTEMPTS:
            raise table.error(f"variants.{name}", f"spray and rounds go up to {_MOST_ATTEMPTS}")
        if counts.get("longest_overrun", 1) > _LONGEST_OVERRUN:
            raise variant.error("longest_overrun", f"goes up to {_LONGEST_OVERRUN}")
    return found


def _inputs(table: toml.Table) -> dict[str, str]:
    inputs, found = table.table("inputs"), {}
    for name in inputs.data:
        if name != Path(name).name or name == "..":
            raise inputs.error(name, "must be a plain file name")
        try:
            found[name] = bytes.fromhex("".join(inputs.items(name, str))).hex()
        except ValueError:
            raise inputs.error(name, "must be a list of strings of hexadecimal bytes") from None
    return found


def read(folder: Path) -> CveCase:
    table = toml.read(folder / "case.toml")
    kind = CveKind(table.choice("kind", CveKind))
    table.allow(*_SHARED_KEYS, *_OWN_KEYS[kind])
    real, command, env = kind == CveKind.REAL, table.items("command", str), table.scalars("env")
    for key, texts in (("command", command), ("env", list(env.values()))):
        for name in sorted(set().union(*map(template.names, texts)) - _PLACEHOLDERS):
            raise table.error(key, str(unknown("placeholder", name, _PLACEHOLDERS)))
    if not command and not (folder / "trigger.c").is_file():
        raise UserError(f"{folder} has no trigger.c" + (" and no command" if real else ""))
    if not (sources := table.items("sources", str)):
        raise table.error("sources", "must say where the facts came from")
    return CveCase(
        id=folder.name,
        folder=paths.portable(folder),
        kind=kind,
        software=table.get("software", str),
        version=table.get("version", str),
        bug_class=table.choice("class", CLASSES),
        cause=" ".join(table.get("cause", str).split()),
        sources=sources,
        papers=table.items("papers", str),
        verdicts=table.scalars("verdicts"),
        error=table.choice("error", ERRORS),
        function=table.get("function", str),
        variants=_variants(table, real),
        generic=table.get("generic", bool, False),
        converted=table.get("converted", bool, False),
        under_glibc="" if real else table.choice("under_glibc", (CRASH, MARKER)),
        vulnerable=_packages(table, "vulnerable") if real else [],
        fixed=_packages(table, "fixed") if real else [],
        fixed_status=table.get("fixed_status", int, 0),
        command=command,
        libraries=table.items("libraries", str),
        inputs=_inputs(table),
        env=env,
        private_allocator=table.scalars("private_allocator"),
        marker=table.get("marker", bool, not real),
        accesses=table.items("accesses", str),
        vulnerable_status=table.get("vulnerable_status", int, 0),
        program=table.get("program", str, ""),
    )


def shipped() -> dict[str, CveCase]:
    """Return the shipped cases by id, with real cases first and generic models last."""
    cases = [read(path.parent) for path in FOLDER.glob("*/case.toml")]
    cases.sort(key=lambda case: (not case.real, case.generic, case.id.lower()))
    return {case.id: case for case in cases}


def select(names: tuple[str, ...]) -> list[CveCase]:
    """Find cases by id (in any letter case), by kind or by folder. With no names, return all."""
    known, chosen = shipped(), dict[str, CveCase]()
    for name in names or tuple(CveKind):
        found = [case for case in known.values() if name.lower() in (case.id.lower(), case.kind)]
        folder = paths.expand(name)
        if not found and "/" in name and folder.is_dir():
            found = [read(folder.resolve())]
        if not found:
            raise unknown("case", name, [*known, *CveKind])
        for case in found:
            if chosen.setdefault(case.id, case) != case:
                raise UserError(f"two cases are called '{case.id}'; rename one of the folders")
    return list(chosen.values())

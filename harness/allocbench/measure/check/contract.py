"""The cases of workloads/contract, and how to build the program that runs them."""

from allocbench.base import paths, toml
from allocbench.model.check import CheckCase, Level
from allocbench.model.plan import Program

FOLDER = paths.DATA / "workloads" / "contract"
PROGRAM = "contract"


def cases() -> dict[str, CheckCase]:
    manifest = toml.read(FOLDER / "cases.toml")
    return {name: _read_case(manifest.table(name)) for name in manifest.data}


def _read_case(table: toml.Table) -> CheckCase:
    table.allow("topic", "level", "expected", "unit", "cxx", "native", "thorough")
    return CheckCase(
        topic=table.get("topic", str),
        level=Level(table.choice("level", Level)),
        expected=table.get("expected", str),
        unit=table.get("unit", str, ""),
        cxx=table.get("cxx", bool, False),
        native=table.get("native", bool, False),
        thorough=table.get("thorough", bool, False),
    )


def programs(with_cxx: bool) -> dict[str, Program]:
    """Return the program, and each module under the file name by which the program looks for it."""
    sources = [paths.portable(path) for path in sorted(FOLDER.glob("*.c"))]
    found = {PROGRAM: Program(sources, ["-fno-builtin", "-fPIE", "-pie", "-rdynamic", "-ldl"])}
    flags = ["-fno-builtin", "-shared", "-fPIC", "-ldl"]
    for path in sorted((FOLDER / "modules").glob("*.c")):
        found[f"{path.stem}.so"] = Program([paths.portable(path)], flags)
    for path in sorted((FOLDER / "modules").glob("*.cpp")) if with_cxx else ():
        found[f"{path.stem}.so"] = Program([paths.portable(path)], [*flags, "-fsized-deallocation"])
    return found

"""SPEC CPU 2017 and 2006, from an install that the user has built. See docs/spec.md."""

from dataclasses import replace
from pathlib import Path

from allocbench.base import elf, target
from allocbench.base.errors import UserError, suggest
from allocbench.measure.cost.suites.manifest import Suite
from allocbench.measure.cost.suites.selection import Selection, SuiteRequest
from allocbench.model.cost import BenchmarkCase, Details, Driver, Step

# SPEC's tools work only in a shell that has read shrc from the top of the install.
_WITH_SHRC = ("bash", "-c", '. ./shrc >/dev/null && exec "$@"', "spec")


def select(suite: Suite, request: SuiteRequest) -> Selection:
    assert request.tree is not None
    settings = suite.settings.allow("tool", "folder", "checksums")
    selection, built = Selection(), {}
    for name in request.benchmarks:
        folder = request.tree / settings.get("folder", str) / name
        programs = sorted(path for path in folder.glob("exe/*_base.*") if path.is_file())
        targets = {header.arch if (header := elf.inspect(p)) else target.arch() for p in programs}
        if not programs:
            selection.skipped[name] = "not built in this install"
        elif request.arch not in targets:
            selection.skipped[name] = f"not built for {request.arch}"
        else:
            built[name] = folder
            selection.files += map(str, programs)
    if not built:
        return selection

    config = _config(request.tree, settings.get("checksums", str), request.config)
    selection.files.append(str(config))
    size = request.size or suite.default_size
    tool = [f"bin/{settings.get('tool', str)}", f"--config={config.name}", f"--size={size}"]
    tool += ["--tune=base", "--nobuild", "--noreportable", "--iterations=1"]
    for name, folder in built.items():
        flag = suite.benchmarks[name].allow("description", "flag").get("flag", str, "")
        case = BenchmarkCase(
            suite=suite.name,
            benchmark=name,
            steps=[Step([*_WITH_SHRC, *tool, *filter(None, [flag])], measured=False)],
            size=size,
            threaded="{threads}" in flag,
            timeout=suite.timeout,
            driver=Driver.SPEC,
            details=Details(tree=str(request.tree), folder=str(folder), shell=_WITH_SHRC),
        )
        selection.cases += [
            replace(case, threads=threads, variables={"threads": str(threads)})
            for threads in (request.threads if case.threaded else [1])
        ]
    selection.notes.append(
        f"Not a reportable SPEC result: allocbench, not SPEC's tools, timed the base builds of "
        f"{config.name}."
    )
    return selection


def _config(tree: Path, checksums: str, chosen: str | None) -> Path:
    """Return the config that was named, or else the only one that SPEC has recorded a build in."""
    configs = {path.name: path for path in sorted(tree.glob("config/*.cfg"))}
    if chosen:
        name = Path(chosen).name.removesuffix(".cfg") + ".cfg"
        if name not in configs:
            raise UserError(f"{tree / 'config'} has no {name}; {suggest(name, configs)}")
        return configs[name]
    used = [name for name, path in configs.items() if checksums.encode() in path.read_bytes()]
    if len(used) != 1:
        raise UserError(
            f"cannot tell which config built {tree}; name it with --suite-config "
            f"(there are {', '.join(used or configs) or 'none'})"
        )
    return configs[used[0]]

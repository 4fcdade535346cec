"""PARSEC 3.0, from a tree that the user has built.

The programs are started directly. parsecmgmt would pass the preload on to hundreds of tools, write
into the tree, and exit with 0 after a crash.
"""

import re
import shlex
from dataclasses import dataclass, replace
from pathlib import Path
from string import Template

from allocbench.base import elf, paths, target, template
from allocbench.base.errors import UserError
from allocbench.base.toml import Table, read_text
from allocbench.measure.cost.suites.manifest import Suite, read_outputs
from allocbench.measure.cost.suites.selection import Selection, SuiteRequest
from allocbench.model.cost import GENERATED_INPUT, BenchmarkCase, Details, Step
from allocbench.model.plan import Program

_KEYS = (
    *("description", "group", "outputs", "needs_input", "skip_sizes", "env"),
    *("thread_counts", "max_threads", "max_threads_argument", "power_of_two", "compare_up_to"),
    *("generated_file", "generated_sizes"),
)
_GENERATOR = "parsec/generate"
_ASSIGNMENT = re.compile(r"\s*(export\s+)?([A-Za-z_]\w*)=(.*)")


class Skip(Exception):
    """This benchmark cannot be run as asked; the message says why."""


@dataclass(frozen=True)
class Runconf:
    program: str
    arguments: list[str]
    exports: dict[str, str]


@dataclass(frozen=True)
class Build:
    folder: Path
    program: Path
    info: str

    @property
    def config(self) -> str:
        return self.folder.name.partition(".")[2]

    @property
    def flags(self) -> dict[str, str]:
        return dict(re.findall(r"^(CFLAGS|CXXFLAGS):[ \t]*(.*)$", self.info, re.MULTILINE))

    @property
    def optimised(self) -> bool:
        levels = [re.findall(r"(?<!\S)-O(\w*)", flags) for flags in self.flags.values()]
        return all(found and found[-1] != "0" for found in levels)

    @property
    def uses_tbb(self) -> bool:
        declared = "tbb" in self.config or re.search(r"version=tbb|-ltbb", self.info)
        return bool(declared) or b"libtbb" in self.program.read_bytes()

    @property
    def preference(self) -> tuple[bool, bool, bool, bool, str]:
        config = self.config
        return ("serial" in config, not self.optimised, "hooks" in config, config != "gcc", config)


def read_runconf(path: Path, threads: int) -> Runconf:
    """A runconf is a shell fragment of plain assignments, which we read without running it."""
    if not path.is_file():
        raise Skip(f"it has no {path.name}")
    values, exports = {"NTHREADS": str(threads)}, {}
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        try:
            assignment = _ASSIGNMENT.fullmatch(line)
            if not assignment or "`" in line:
                raise ValueError
            exported, name, text = assignment.groups()
            (word,) = shlex.split(text, comments=True) or [""]
            values[name] = Template(word).substitute(values)
        except (KeyError, ValueError):
            raise Skip(f"{path}:{number} is not a plain assignment") from None
        if exported:
            exports[name] = values[name]
    if not values.get("run_exec"):
        raise Skip(f"{path} sets no run_exec")
    return Runconf(values["run_exec"], values.get("run_args", "").split(), exports)


def _choose_build(package: Path, program: str, arch: str) -> Build:
    builds = []
    for folder in sorted(package.glob("inst/*")):
        header = elf.inspect(folder / program)
        if header and header.arch == arch:
            info = folder / "build-info"
            text = info.read_text(errors="replace") if info.is_file() else ""
            builds.append(Build(folder, folder / program, text))
    if not builds:
        raise Skip(f"not built for {arch}")
    usable = [build for build in builds if not build.uses_tbb]
    if not usable:
        raise Skip("built only with TBB, which has its own allocator; build it as gcc-pthreads")
    return min(usable, key=lambda build: build.preference)


def _archive(package: Path, size: str) -> Path:
    return package / "inputs" / f"input_{size}.tar"


def _choose_size(suite: Suite, table: Table, package: Path, request: SuiteRequest) -> str:
    """Return the size that was asked for, or else the largest with inputs, up to the default."""
    sizes, wanted = list(suite.sizes), request.size
    candidates = [wanted] if wanted else sizes[sizes.index(suite.default_size) :: -1]
    candidates = [size for size in candidates if size not in table.items("skip_sizes", str)]
    if not candidates:
        raise Skip(f"it does no work at size {wanted}")
    for size in candidates:
        if not table.get("needs_input", bool, True) or _archive(package, size).is_file():
            return size
        if request.generate_inputs and size in table.table("generated_sizes"):
            return size
    possible = wanted is not None and wanted in table.table("generated_sizes")
    raise Skip(f"no input archive input_{wanted or '*'}.tar{'; try --generate-inputs' * possible}")


def _generation(name: str, table: Table, size: str, runconf: Runconf) -> Step:
    """Return the step that writes a stand-in under the name that the benchmark will open."""
    pattern = table.pattern("generated_file")
    file = next((word for word in runconf.arguments if re.fullmatch(pattern, word)), None)
    if file is None:
        raise Skip(f"its {size}.runconf names no input that can be generated")
    count = table.table("generated_sizes").count(size, 1)
    return Step(["{program}", name, str(count), template.escape(file)], measured=False)


def _check_threads(table: Table, runconf: Runconf, build: Build, threads: int) -> None:
    if "serial" in build.config and threads > 1:
        raise Skip("its build is serial")
    if table.get("power_of_two", bool, False) and threads.bit_count() != 1:
        raise Skip("it needs a power of two threads")
    if (counts := table.items("thread_counts", int)) and threads not in counts:
        raise Skip(f"its input is partitioned for {', '.join(map(str, counts))} threads only")
    limit = table.count("max_threads", threads)
    flag = table.get("max_threads_argument", str, "")
    if flag in runconf.arguments[:-1]:
        limit = int(runconf.arguments[runconf.arguments.index(flag) + 1])
    if threads > limit:
        raise Skip(f"its thread limit at this size is {limit}")


def _case(
    suite: Suite, name: str, package: Path, size: str, threads: int, build: Build
) -> BenchmarkCase:
    table = suite.benchmarks[name]
    runconf = read_runconf(package / "parsec" / f"{size}.runconf", threads)
    _check_threads(table, runconf, build, threads)
    steps = [Step(list(map(template.escape, [str(build.program), *runconf.arguments])))]
    generated = table.get("needs_input", bool, True) and not _archive(package, size).is_file()
    if generated:
        steps.insert(0, _generation(name, table, size, runconf))
    elif _archive(package, size).is_file():
        # Afresh for every sample, since some benchmarks write among their inputs.
        unpack = ["tar", "--no-same-owner", "-xf", template.escape(str(_archive(package, size)))]
        steps.insert(0, Step(unpack, measured=False))
    env = runconf.exports | table.scalars("env")
    if "hooks" in build.config:
        env["LD_LIBRARY_PATH"] = str(
            package.parents[1] / "libs/hooks/inst" / build.folder.name / "lib"
        )
    repeatable = threads <= table.count("compare_up_to", threads)
    return BenchmarkCase(
        suite=suite.name,
        benchmark=name,
        steps=steps,
        size=size,
        threads=threads,
        threaded=True,
        params=dict(GENERATED_INPUT) if generated else {},
        program=_GENERATOR if generated else "",
        env={variable: template.escape(value) for variable, value in env.items()},
        timeout=suite.timeout,
        outputs=[replace(o, compare=o.compare and repeatable) for o in read_outputs(table)],
        details=Details(
            build=build.folder.name,
            CFLAGS=build.flags.get("CFLAGS"),
            CXXFLAGS=build.flags.get("CXXFLAGS"),
        ),
    )


def select(suite: Suite, request: SuiteRequest) -> Selection:
    assert request.tree is not None
    if request.generate_inputs and request.arch != target.arch():
        raise UserError("--generate-inputs cannot be used with an emulated --arch")
    selection, unoptimised = Selection(), []
    for name in request.benchmarks:
        table = suite.benchmarks[name].allow(*_KEYS)
        package = request.tree / "pkgs" / table.choice("group", ("apps", "kernels")) / name
        try:
            if not any(package.glob("inst/*")):
                raise Skip(f"not built for {request.arch}")
            size = _choose_size(suite, table, package, request)
            program = read_runconf(package / "parsec" / f"{size}.runconf", 1).program
            build = _choose_build(package, program, request.arch)
        except Skip as reason:
            selection.skipped[name] = str(reason)
            continue
        for threads in request.threads:
            try:
                selection.cases.append(_case(suite, name, package, size, threads, build))
            except Skip as reason:
                selection.skipped[f"{name} at {threads} threads"] = str(reason)
        selection.files.append(str(build.program))
        if not build.optimised:
            unoptimised.append(name)
    if generated := dict.fromkeys(c.benchmark for c in selection.cases if c.has_generated_input):
        selection.programs[_GENERATOR] = Program([paths.portable(suite.folder / "generate.c")])
        selection.notes.append(
            f"The inputs of {', '.join(generated)} are generated. They have the official "
            "dimensions but not the official contents, so these rows, and any mean over them, are "
            "not PARSEC's own figures."
        )
    if unoptimised:
        selection.notes.append(
            f"Unoptimised build of {', '.join(unoptimised)} (CFLAGS or CXXFLAGS in its build-info "
            "has no -O flag): slow code makes every allocator's overhead look smaller. Rebuild "
            "with -O3 in both."
        )
    return selection

"""Builds the allocators, and drives their heaps through programs/puppet.c."""

import contextlib
import functools
import json
import os
import platform
import re
import resource
import signal
import struct
import subprocess
import sys
import tomllib
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from allocbench.execute import emulation

HERE = Path(__file__).parent
SOURCES = HERE.parents[1] / "allocators"
MANIFESTS = [tomllib.loads(path.read_text()) for path in sorted(SOURCES.glob("*/allocator.toml"))]
# designs/NAME.toml fits the tests that every allocator joins to one design. It may hold:
#   unusual     options far from the defaults, for the sanitizers
#   [settings]  test function = the options that its heaps need
#   [not_for]   test function = why the design rules that behaviour out
DESIGNS = {path.stem: tomllib.loads(path.read_text()) for path in HERE.glob("designs/*.toml")}
CANNOT_RUN = 77
OPERATIONS = [
    *("malloc", "memalign", "realloc", "free", "usable_size", "peek", "fill", "readable"),
    *("stack_address", "enter_thread", "enter_child", "leave", "churn", "race_to_free"),
    "free_sized",
    "trim",
]


@dataclass(frozen=True)
class Target:
    """What a heap runs on: this machine, or AArch64 under qemu-user."""

    page: int
    compiler: str = "cc"
    cmake: dict = field(default_factory=dict)
    emulator: tuple = ()

    def preloaded(self, library, program):
        """The command and the variables that run the program with this library."""
        if not self.emulator:
            return [program], {"LD_PRELOAD": str(library)}
        command = [*self.emulator, "-E", f"LD_PRELOAD={library}", program]
        return command, emulation.variables(self.page)


@pytest.fixture
def target(request):
    kib = getattr(request, "param", None)
    if kib is None:
        return Target(os.sysconf("SC_PAGESIZE"))
    require = request.getfixturevalue("require")  # as an argument it would make every test `system`
    compiler = require("aarch64-linux-gnu-gcc")
    cmake = {"C_COMPILER": compiler, "SYSTEM_NAME": "Linux", "SYSTEM_PROCESSOR": "aarch64"}
    emulator = (require("qemu-aarch64-static"), "-L", "/usr/aarch64-linux-gnu")
    return Target(kib * 1024, compiler, {f"CMAKE_{k}": v for k, v in cmake.items()}, emulator)


@pytest.fixture
def page(target):
    return target.page


def pytest_generate_tests(metafunc):
    """`plugin` is every allocator in the tree, and `hardened` those that are not examples.

    A test that uses `heap` also runs on AArch64 at each page size, unless it is marked `native`.
    One that uses `tagged` runs only there, with 4 KiB pages, since qemu 7.2 cannot tag others.
    """
    native = metafunc.definition.get_closest_marker("native") or platform.machine() == "aarch64"
    if "target" in metafunc.fixturenames and not native:
        slow = metafunc.definition.get_closest_marker("many_forks")
        tiers = {4: pytest.mark.full, 16: pytest.mark.full}
        tiers[64] = pytest.mark.full if slow else pytest.mark.system
        sizes = [pytest.param(kib, id=f"aarch64-{kib}K", marks=tier) for kib, tier in tiers.items()]
        targets = [pytest.param(None, id="native"), *sizes]
        if "tagged" in metafunc.fixturenames:
            targets = [pytest.param(4, id="aarch64-4K", marks=pytest.mark.system)]
        metafunc.parametrize("target", targets, indirect=True)
    fitting = [
        manifest
        for manifest in MANIFESTS
        if metafunc.function.__name__ not in DESIGNS.get(manifest["name"], {}).get("not_for", {})
    ]
    sooner = metafunc.definition.get_closest_marker("full_except")

    def tiered(names):
        late = [pytest.mark.full] if sooner else []
        return [pytest.param(n, marks=[] if sooner and n in sooner.args else late) for n in names]

    if "plugin" in metafunc.fixturenames:
        metafunc.parametrize("plugin", tiered(manifest["name"] for manifest in fitting))
    if "hardened" in metafunc.fixturenames:
        names = [manifest["name"] for manifest in fitting if manifest["origin"] != "example"]
        metafunc.parametrize("hardened", tiered(names))


def parse_options(text):
    return dict(setting.split("=") for setting in text.split())


@pytest.fixture
def unusual_options(plugin):
    return parse_options(DESIGNS.get(plugin, {}).get("unusual", "guard_method=mprotect"))


def run_tool(*command):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(command, env=os.environ | {"PATH": path}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="session")
def library(once):
    """library(name, CMAKE_VARIABLE=value...) builds that plugin once and gives its path.

    With variables, CMake alone builds it and a warning is an error. Without any, it comes from the
    command line's cache, which saves the other tests from building it a second time.
    """

    @functools.cache
    def shipped(name):
        command = [sys.executable, "-m", "allocbench", "path", name]
        return Path(subprocess.check_output(command, text=True).removesuffix("\n"))

    def build(name, **settings):
        if not settings:
            return shipped(name)

        def make(folder):
            defines = [f"-D{key}={value}" for key, value in settings.items()]
            defines.append("-DCMAKE_C_FLAGS=-Werror")
            run_tool("cmake", "-S", SOURCES, "-B", folder, "-GNinja", *defines)
            run_tool("cmake", "--build", folder, "--target", name)

        return once(("plugin", name, sorted(settings.items())), make) / f"lib{name}.so"

    return build


@pytest.fixture(scope="session")
def program(once):
    """program(source, extra arguments..., compiler=) compiles one of programs/ once."""

    def build(source, *extra, compiler="cc"):
        name = Path(source).stem
        flags = ["-O1", "-g", "-fno-builtin", "-pthread", "-D_GNU_SOURCE", f"-I{SOURCES}"]
        command = [compiler, *flags, HERE / "programs" / source, *extra, "-o"]
        return once(command, lambda folder: run_tool(*command, folder / name)) / name

    return build


@pytest.fixture(scope="session")
def cmac(program):
    """cmac(mode, key, message) is the path that toolkit/cmac.c took, and its MAC."""

    def compute(mode, key, message, compiler="cc", runner=()):
        built = program("cmac.c", SOURCES / "toolkit/cmac.c", compiler=compiler)
        return run_tool(*runner, built, mode, key, message).split()

    return compute


@dataclass
class Outcome:
    status: int
    said: list
    stderr: str
    series: list

    @property
    def counters(self):
        return self.series[-1]

    @property
    def report(self):
        """The kind and the address of the misuse that the program was stopped for."""
        assert self.status == -signal.SIGABRT, self.stderr
        return re.match(r"allocbench: \w+: (.*) at (0x\w+)\n", self.stderr).groups()


@pytest.fixture
def run_under(library, target, tmp_path):
    """run_under(name, program, arguments..., option=value...) runs a built program to its end."""

    def run(name, built, *arguments, address_limit=None, data_limit=None, **options):
        def set_limits():
            limits = {resource.RLIMIT_AS: address_limit, resource.RLIMIT_DATA: data_limit}
            for kind, limit in limits.items():
                if limit:
                    resource.setrlimit(kind, (limit, limit))

        command, env = target.preloaded(library(name, **target.cmake), built)
        file = tmp_path / "counters"
        file.write_text("")
        env |= {f"{name}_{key}".upper(): str(value) for key, value in options.items()}
        done = subprocess.run(
            [*command, *map(str, arguments)],
            env=env | {"ALLOCBENCH_COUNTERS": file},
            input="",
            capture_output=True,
            text=True,
            timeout=600,
            preexec_fn=set_limits,
        )
        if done.returncode == CANNOT_RUN:
            pytest.skip("needs seccomp, and the right to lock 128 MiB (ulimit -l)")
        series = [json.loads(line)["counters"] for line in file.read_text().splitlines()]
        return Outcome(done.returncode, done.stdout.split(), done.stderr, series)

    return run


class Stopped(Exception):
    """The process died. `kind` and `address` are from the allocator's report, if it made one."""

    def __init__(self, status, stderr):
        super().__init__(f"status {status}: {stderr}")
        stderr = re.sub(r"qemu: uncaught target signal .*\n", "", stderr)
        self.status, self.stderr = status, stderr
        report = re.match(r"allocbench: \w+: ([a-z ]+) at (0x[0-9a-f]+)\n", stderr)
        aborted = report and status == -signal.SIGABRT
        self.kind, self.address = (report[1], int(report[2], 16)) if aborted else (None, None)


class Heap:
    """A live process under an allocator. Each name in OPERATIONS is a method."""

    def __init__(self, command, variables):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self.process = subprocess.Popen(command, env=variables, bufsize=0, **pipes)

    def __getattr__(self, operation):
        return functools.partial(self._call, OPERATIONS.index(operation))

    def _call(self, *words):
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.write(struct.pack("4Q", *(*words, 0, 0, 0)[:4]))
        answer = self.process.stdout.read(8)
        if not answer:
            stderr = self.process.stderr.read().decode()
            raise Stopped(self.process.wait(), stderr)
        return struct.unpack("Q", answer)[0]

    def many(self, size, count):
        return [self.malloc(size) for _ in range(count)]

    def read(self, address, count):
        return bytes(self.peek(address + i) for i in range(count))

    def writable_bytes(self):
        """The size of the private, writable mappings, which is what ulimit -d limits."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(r"VmData:\s+(\d+)", status)[1]) << 10

    def resident_bytes(self):
        totals = Path(f"/proc/{self.process.pid}/smaps_rollup").read_text()
        return int(re.search(r"Anonymous:\s+(\d+)", totals)[1]) << 10

    def flip(self, address):
        self.fill(address, self.peek(address) ^ 0xFF, 1)

    @contextlib.contextmanager
    def thread(self):
        self.enter_thread()
        yield
        self.leave()

    @contextlib.contextmanager
    def child(self):
        self.enter_child()
        yield
        self.leave()

    def death(self, operation, *arguments):
        """How the process died of this call, or None if it survived."""
        try:
            getattr(self, operation)(*arguments)
        except Stopped as stop:
            return stop
        return None

    def report(self, operation, *arguments):
        """The kind of misuse that this call is reported as, or None if it goes through."""
        stop = self.death(operation, *arguments)
        if stop and stop.kind is None:
            raise stop
        return stop and stop.kind

    def finish(self):
        """Lets the process exit, and returns its stderr."""
        return self.process.communicate(timeout=30)[1].decode()


@pytest.fixture
def heap(library, program, target, request):
    """heap(name, option=value...) starts a Heap, with a fixed seed unless one is given."""
    started = []

    def start(name, *, path=None, command=None, env=None, **options):
        needed = DESIGNS.get(name, {}).get("settings", {}).get(request.function.__name__, "")
        options = {"seed": 1} | parse_options(needed) | options
        variables = {f"{name}_{key}".upper(): str(value) for key, value in options.items()}
        if command is None:
            puppet = program("puppet.c", compiler=target.compiler)
            command, preload = target.preloaded(path or library(name, **target.cmake), puppet)
            variables |= preload
        started.append(Heap(command, variables | (env or {})))
        return started[-1]

    yield start
    for each in started:
        each.process.kill()
        with each.process:
            pass

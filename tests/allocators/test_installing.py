"""Installs allocators, and runs the examples of docs/installing.md as they are written."""

import io
import os
import platform
import re
import shutil
import signal
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from allocbench import __version__

ROOT = Path(__file__).parents[2]
PROGRAMS = Path(__file__).with_name("programs") / "deployed"
EXAMPLES = re.findall(r"```\w+\n(.*?)```", (ROOT / "docs/installing.md").read_text(), re.DOTALL)
TWICE = "import ctypes as c; l = c.CDLL(None); l.strdup.restype = c.c_void_p; "
TWICE += "p = c.c_void_p(l.strdup(b'x' * 3000)); l.free(p); l.free(p)"


def example(words):
    (found,) = (text for text in EXAMPLES if words in text)
    return found


def shell(script, folder, prefix=None):
    env = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    if prefix:
        env |= {"PKG_CONFIG_PATH": f"{prefix}/lib/pkgconfig", "LD_LIBRARY_PATH": f"{prefix}/lib"}
    command = ["sh", "-ec", f"ulimit -c 0\n{script}"]
    return subprocess.run(command, cwd=folder, env=os.environ | env, capture_output=True, text=True)


def succeeds(script, folder, prefix=None):
    done = shell(script, folder, prefix)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def is_stopped(done, name="rampart"):
    aborted = done.returncode in (-signal.SIGABRT, 128 + signal.SIGABRT)
    return aborted and f"allocbench: {name}: double free at " in done.stderr


@pytest.fixture(scope="module")
def installed(once):
    def install(name, *flags):
        def make(folder):
            command = [sys.executable, "-m", "allocbench", "build", "-a", name, *flags]
            printed = subprocess.check_output([*command, "--prefix", folder], text=True)
            assert printed == f"{name}  {folder}/lib/lib{name}.so.0\n"

        return once(("installed", name, flags), make)

    return install


@pytest.fixture
def sources(tmp_path):
    return shutil.copytree(PROGRAMS, tmp_path / "sources")


def test_c_and_cxx_programs_link_either_library(installed, sources, require):
    require("pkg-config", "pkgconf")
    prefix = installed("rampart")
    assert succeeds("pkg-config --modversion rampart", sources, prefix) == f"{__version__}\n"
    succeeds(example("-o shared-c"), sources, prefix)
    for language in ("c", "cxx"):
        assert is_stopped(shell(f"./shared-{language}", sources, prefix))
        assert is_stopped(shell(f"./static-{language}", sources))
    assert "[librampart.so.0]" in succeeds("readelf -d shared-c", sources)


@pytest.mark.system
def test_the_static_library_defines_only_what_the_shared_one_exports(installed):
    def names(flags, file):
        listed = succeeds(f"nm {flags} --defined-only {file}", installed("rampart") / "lib")
        return set(re.findall(r"^\w+ \w (\w+)$", listed, re.MULTILINE))

    assert {"malloc", "_Znwm"} < names("-g", "librampart.a") == names("-D", "librampart.so")


@pytest.mark.system
def test_python_is_served(installed, tmp_path):
    (tmp_path / "service.py").write_text(TWICE)
    assert is_stopped(shell(example("python3"), tmp_path, installed("rampart")))


@pytest.mark.system
@pytest.mark.parametrize(
    "arch", [platform.machine(), pytest.param("aarch64", marks=pytest.mark.full)]
)
def test_rampart_is_built_hardened(installed, arch):
    flags = () if arch == platform.machine() else ("--arch", arch)
    folder = installed("rampart", *flags) / "lib"
    described = succeeds("readelf -dlW --dyn-syms librampart.so", folder)
    for mark in ("GNU_RELRO", "BIND_NOW", "__stack_chk_fail", "[librampart.so.0]"):
        assert mark in described
    # Some distributions' start files lack these marks, and a library then loses them.
    marks = {"x86_64": "IBT, SHSTK", "aarch64": "BTI, PAC"}
    assert marks[arch] in succeeds("readelf -n librampart.a", folder)


@pytest.mark.parametrize("variable", ["ab_options", "read_only"])
def test_options_and_key_are_read_only(library, variable):
    rampart = library("rampart")
    symbols = subprocess.check_output(["nm", rampart], text=True)
    offset = int(re.search(rf"^(\w+) \w {variable}\b", symbols, re.MULTILINE)[1], 16)
    maps = subprocess.check_output(
        [shutil.which("cat"), "/proc/self/maps"], env={"LD_PRELOAD": rampart}, text=True
    )
    address = int(re.search(r"^(\w+)-.*librampart", maps, re.MULTILINE)[1], 16) + offset
    ranges = re.findall(r"^(\w+)-(\w+) (...)", maps, re.MULTILINE)
    assert [mode for low, high, mode in ranges if int(low, 16) <= address < int(high, 16)] == [
        "r--"
    ]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ((), "needs -a"),
        (("-a", "glibc"), "is not one"),
        (("-a", "rampart", "-a", "guarder:seed=1"), "set GUARDER_SEED=1 where"),
    ],
)
def test_what_cannot_be_installed_is_refused_first(allocbench, tmp_path, flags, words):
    assert words in allocbench.refuses("build", *flags, "--prefix", "there")
    assert not (tmp_path / "there").exists()


@pytest.mark.full
def test_rust_programs_link_it(installed, sources, require):
    require("rustc")
    succeeds(example("rustc"), sources, installed("rampart"))
    assert is_stopped(shell("./static-rust", sources))


@pytest.mark.full
def test_every_plugin_installs_and_links(installed, sources, hardened):
    script = example("-o shared-c").replace("rampart", hardened)
    succeeds(script, sources, installed(hardened))
    for program in ("shared-c", "static-c", "static-cxx"):
        assert is_stopped(shell(f"./{program}", sources, installed(hardened)), hardened)


@pytest.mark.full
def test_a_prefix_may_have_spaces_and_accents(allocbench, tmp_path):
    allocbench("new", "mine")
    allocbench("build", "-a", "./mine", "--prefix", "mes données")
    prefix = tmp_path / "mes données"
    assert "libmine" in succeeds("LD_PRELOAD=libmine.so.0 cat /proc/self/maps", tmp_path, prefix)


@pytest.mark.full
def test_systemd_accepts_the_unit(require, tmp_path):
    unit = tmp_path / "ours.service"
    unit.write_text(example("[Service]") + "ExecStart=/bin/true\n")
    done = shell(f"{require('systemd-analyze', 'systemd')} verify ./{unit.name}", tmp_path)
    assert done.returncode == 0
    assert unit.name not in done.stderr


@pytest.mark.full
def test_the_debian_package_in_a_container(docker_api, image, tmp_path):
    (tmp_path / "allocators").symlink_to(ROOT / "allocators")
    succeeds(example("cpack").replace("/usr/local", "installed"), tmp_path)
    assert list(tmp_path.glob("installed/lib*/librampart.so.0"))
    (package,) = tmp_path.glob(f"rampart_{__version__}_*.deb")
    assert "libc6 (>=" in succeeds(f"dpkg-deb --field {package.name} Depends", tmp_path)
    base = f"{image()}\nUSER root"  # as in Debian's own image
    (tmp_path / "Dockerfile").write_text(example("FROM").replace("debian:bookworm-slim", base))
    context = io.BytesIO()
    with tarfile.open(fileobj=context, mode="w") as archive:
        for name in ("Dockerfile", package.name):
            archive.add(tmp_path / name, name)
    context.seek(0)
    steps = list(docker_api.build(fileobj=context, custom_context=True, decode=True, forcerm=True))
    assert not any("error" in step for step in steps), steps
    (built,) = (step["aux"]["ID"] for step in steps if "aux" in step)

    def inside(script):
        command = [
            "docker",
            "run",
            "--rm",
            "--network=none",
            "--entrypoint=sh",
            built,
            "-c",
            script,
        ]
        return subprocess.run(command, capture_output=True, text=True)

    try:
        twice = f'python3 -c "{TWICE}"'
        assert is_stopped(inside(twice))
        assert not is_stopped(inside(f"env -i /usr/bin/{twice}"))
        assert is_stopped(inside(example("ld.so.preload") + f"env -i /usr/bin/{twice}"))
    finally:
        docker_api.remove_image(built)

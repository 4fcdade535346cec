"""A cached build is used only while everything that went into it is unchanged."""

import subprocess

import pytest

from allocbench.allocators import scaffold, specs
from allocbench.base import host
from allocbench.build.libraries import library_of
from allocbench.build.programs import build_program
from allocbench.model.plan import Program


@pytest.fixture
def folder(tmp_path):
    (path := tmp_path / "my #1 $ources é").mkdir()
    return path


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return str(path)


def status_of(source, *flags):
    built = build_program("main", Program([source], list(flags)), host.arch())
    return subprocess.run([built]).returncode


@pytest.mark.parametrize(
    ("include", "header"),
    [
        ('"../status.h"', "status.h"),
        ('"nested/outer.h"', "deep.txt"),
        ("<status.h>", "found/status.h"),
    ],
)
def test_every_header_counts(folder, include, header):
    write(folder / "program/nested/outer.h", '#include "../../deep.txt"\n')
    source = write(
        folder / "program/main.c", f"#include {include}\nint main() {{ return STATUS; }}\n"
    )
    for status in (3, 4):
        write(folder / header, f"#define STATUS {status}\n")
        assert status_of(source, f"-I{folder}/found") == status


def test_a_new_header_that_hides_another_counts(folder):
    source = write(folder / "main.c", "#include <status.h>\nint main() { return STATUS; }\n")
    for status, place in ((3, "second"), (4, "first")):
        write(folder / place / "status.h", f"#define STATUS {status}\n")
        assert status_of(source, "-I", f"{folder}/first", f"-I{folder}/second") == status


def test_a_static_library_counts(folder):
    source = write(folder / "main.c", "int status(void);\nint main() { return status(); }\n")
    for status in (3, 4):
        write(folder / "lib/status.c", f"int status(void) {{ return {status}; }}\n")
        subprocess.run(
            "cc -c status.c && ar r libstatus.a status.o",
            shell=True,
            cwd=folder / "lib",
            check=True,
        )
        assert status_of(source, f"-L{folder}/lib", "-lstatus") == status


def test_an_unchanged_build_is_reused_and_a_damaged_one_is_not(folder):
    program = Program([write(folder / "main.c", "int main() { return 3; }\n")])
    built = build_program("main", program, host.arch())
    stamp = built.stat().st_mtime_ns
    assert build_program("main", program, host.arch()).stat().st_mtime_ns == stamp
    for damaged in (built, built.parents[1] / "entry.json"):
        damaged.write_bytes(damaged.read_bytes()[:100])
        assert status_of(*program.sources) == 3


def test_a_plugin_follows_a_header_outside_its_folder(tmp_path):
    plugin = scaffold.create("mine", tmp_path / "my plugins")
    write(
        plugin / "mark.c",
        '#include "../mark.h"\n__attribute__((visibility("default"))) const char mark[] = MARK;\n',
    )
    for mark in ("the first mark", "the second mark"):
        write(plugin.parent / "mark.h", f'#define MARK "{mark}"\n')
        assert mark.encode() in library_of(specs.parse(str(plugin)), host.arch()).read_bytes()

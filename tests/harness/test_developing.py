"""What the author of a plugin sees when building it."""

import json
import subprocess
from pathlib import Path

import pytest

from allocbench.build import diagnostics


@pytest.fixture
def source(allocbench, tmp_path):
    allocbench("new", "mine", "--dir", "my idées")
    return tmp_path / "my idées/mine/mine.c"


def append(file, text):
    file.write_text(file.read_text() + text)


def test_a_missing_symbol_is_named(allocbench, source):
    append(source, "void forgotten(void);\nvoid ab_plugin_exit(void) { forgotten(); }\n")
    said = allocbench("path", source.parent, status=2).stderr
    assert "undefined reference to `forgotten'" in said
    assert "mine.c:" in said
    assert len(said.splitlines()) < 8


def test_warnings_are_shown_and_the_users_flags_win(allocbench, source):
    append(source, "#ifndef __OPTIMIZE__\n#warning built for the debugger\n#endif\n")
    done = allocbench("path", source.parent, env={"CFLAGS": "-O0"})
    assert "warning" in done.stderr
    assert "built for the debugger" in done.stderr
    assert Path(done.stdout.removesuffix("\n")).is_file()


def test_an_error_is_shown_without_the_warnings_and_commands_before_it():
    output = (
        "[1/9] Building C object a.c.o\na.c:1:2: warning: unused\n"
        "FAILED: b.c.o\n/usr/bin/cc -Werror=all -c b.c\n"
        "b.c: In function 'f':\nb.c:3:4: error: no such thing\n    3 | x;\nninja: build stopped.\n"
    )
    assert diagnostics.errors(output) == (
        "b.c: In function 'f':\nb.c:3:4: error: no such thing\n    3 | x;"
    )


def test_a_cxx_file_is_compiled_and_needs_no_runtime(allocbench, require, source):
    require("c++")
    source.with_name("extra.cpp").write_text(
        '#include "allocbench.h"\n#include <array>\nAB_COUNTER(exits);\n'
        "void ab_plugin_exit() {\n"
        '    constexpr std::array words{"from C++"};\n'
        "    ab_count(&exits, 1);\n"
        "    AB_NOTE_ONCE(words[!ab_options.canary && ab_current_thread]);\n}\n"
    )
    built = allocbench("path", source.parent)
    assert "warning" not in built.stderr
    library = source.parents[2] / "libmine.so"
    library.write_bytes(Path(built.stdout.removesuffix("\n")).read_bytes())
    done = subprocess.run(["/bin/true"], env={"LD_PRELOAD": library}, capture_output=True)
    assert done.stderr == b"allocbench: mine: note: from C++\n"
    assert b"libstdc++" not in subprocess.check_output(["readelf", "-d", library])


def test_an_editor_can_compile_a_new_plugin_and_find_the_header(allocbench, source):
    (entry,) = json.loads(source.with_name("compile_commands.json").read_text())
    subprocess.run([*entry["arguments"], "-Werror"], cwd=entry["directory"], check=True)
    folder = allocbench("path", "--include").stdout.removesuffix("\n")
    assert "ab_plugin_allocate" in Path(folder, "allocbench.h").read_text()

"""A built program is out of date when any of its headers is."""

import subprocess

from allocbench.base import host
from allocbench.build.programs import build_program
from allocbench.model.plan import Program


def test_header_in_another_folder_is_a_source(tmp_path):
    source = tmp_path / "program/main.c"
    source.parent.mkdir()
    source.write_text('#include "../status.h"\nint main(void) { return STATUS; }\n')
    for status in (3, 4):
        (tmp_path / "status.h").write_text(f"#define STATUS {status}\n")
        built = build_program("main", Program([str(source)]), host.arch())
        assert subprocess.run([built]).returncode == status

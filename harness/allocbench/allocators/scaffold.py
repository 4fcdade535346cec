"""Writes the folder of a new plugin, from the example's sources."""

import json
import re
import shutil
from pathlib import Path

from allocbench.allocators import catalogue, peers
from allocbench.base.errors import UserError

_EXAMPLE = catalogue.PLUGINS / "example"
_LONGEST_NAME = 40
# A plugin's name is also a CMake target, a library's name, a label and the prefix of variables.
_RESERVED = {
    "CMake": ("clean", "help", "install", "preinstall", "test", "package", "package_source"),
    "CMake's cache": ("edit_cache", "rebuild_cache"),
    "the linker": ("c", "dl", "ld"),
    "allocbench": ("all", "allocbench", "control"),
}

_MANIFEST = """\
name = "{name}"
description = "A tagged header and a canary over the system allocator"
origin = "original"
"""
_README = """\
# {name}

An allocator plugin for allocbench, which turns its four functions into the whole `malloc` family.

| File | Holds |
|---|---|
| `allocator.toml` | Its name, and its description in reports |
| `{name}.c` | Its code. Every `.c`, `.cc`, `.cpp` and `.cxx` file here is compiled |
| `options.def` | Its options, set as in `-a .:canary=0` or `{upper}_CANARY=0` |
| `compile_commands.json` | The flags that an editor needs on this machine |

Each of these, run in this folder, builds it first if it has changed:

```sh
allocbench check -a .      # is it a correct malloc?
allocbench protect -a .    # which heap bugs does it stop?
allocbench run -a .        # what does it cost?
allocbench path .          # the library, for LD_PRELOAD
```

To test a change for regressions:

```sh
allocbench run -a . --repeat 10 --out results/before
# make the change
allocbench run -a . --repeat 10 --out results/after
allocbench compare results/before results/after --fail-above 5%
```

A plugin must define `ab_plugin_init`, `ab_plugin_allocate`, `ab_plugin_release` and
`ab_plugin_usable_size`. This header describes those, the optional hooks and the core's services:

```sh
less "$(allocbench path --include)/allocbench.h"
```

To open a failed case or probe in gdb, or to debug a program of your own:

```sh
allocbench debug results/FOLDER CASE
gdb -ex "set exec-wrapper env 'LD_PRELOAD=$(CFLAGS=-O0 allocbench path .)'" ./program
```
"""


def _check_name(name: str) -> None:
    if "/" in name:
        raise UserError(f"'{name}' is a path; give a name, and say where it goes with --dir")
    if not re.fullmatch(r"[a-z][a-z0-9_]*", name) or len(name) > _LONGEST_NAME:
        raise UserError(
            f"{name!r} cannot name an allocator; use up to {_LONGEST_NAME} lower-case letters, "
            "digits and _, starting with a letter"
        )
    if name in catalogue.entries() or name in peers.known():
        raise UserError(f"there is already an allocator called '{name}'; choose another name")
    for owner, names in _RESERVED.items():
        if name in names:
            raise UserError(f"the name '{name}' is reserved by {owner}; choose another")


def _compile_commands(name: str, folder: Path) -> str:
    arguments = ["cc", "-std=gnu11", "-Wall", "-Wextra", "-D_GNU_SOURCE", f'-DAB_NAME="{name}"']
    arguments.append('-DAB_OPTIONS_FILE="core/editor_options.def"')
    arguments += [f"-I{each}" for each in (folder, catalogue.HEADERS, catalogue.PLUGINS)]
    source = f"{name}.c"
    entry = {"directory": str(folder), "file": source, "arguments": [*arguments, "-c", source]}
    return json.dumps([entry], indent=2) + "\n"


def create(name: str, parent: Path) -> Path:
    """Create and return the folder. It overwrites nothing, and removes the folder on failure."""
    _check_name(name)
    folder = parent / name
    if ";" in str(folder.resolve()):
        raise UserError(
            f"CMake cannot build in {folder.resolve()}, for its ';'; choose another --dir"
        )
    source = (_EXAMPLE / "example.c").read_text(encoding="utf-8")
    files = {
        "allocator.toml": _MANIFEST.format(name=name),
        f"{name}.c": source.replace("A plugin to copy from.", f"The allocator {name}.", 1),
        "options.def": (_EXAMPLE / "options.def").read_text(encoding="utf-8"),
        "README.md": _README.format(name=name, upper=name.upper()),
        "compile_commands.json": _compile_commands(name, folder.resolve()),
        ".gitignore": "/compile_commands.json\n/results/\n",
    }
    if parent.exists() and not parent.is_dir():
        raise UserError(f"{parent} is not a folder; choose another --dir")
    parent.mkdir(parents=True, exist_ok=True)
    try:
        folder.mkdir()
    except FileExistsError:
        raise UserError(f"{folder} already exists; choose another name, or another --dir") from None
    try:
        for file_name, text in files.items():
            (folder / file_name).write_text(text, encoding="utf-8")
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    return folder

"""Fits a case to the installed Apache, whose name and modules differ between distributions."""

import re
from dataclasses import replace
from pathlib import Path

from allocbench.base import target, template
from allocbench.base.errors import UserError
from allocbench.build import toolchain
from allocbench.model.cost import BenchmarkCase

PLACEHOLDER = "{apache}"
_NAMES = ("apache2", "httpd")
# Where the modules are, below the folder that holds the server's bin or sbin. The first is the
# layout of a build from source, and the others are those of Debian, Red Hat, SUSE and their kin.
_MODULE_FOLDERS = ("modules", "lib*/apache2/modules", "lib*/httpd/modules", "lib*/apache2")
_WITHOUT_PATH = re.compile(r"^LoadModule (\w+)_module\n", re.MULTILINE)


@target.on_target
def _modules(server: str) -> dict[str, str]:
    """Return the path of each of this server's modules by its name, or "" if it is built in."""
    prefix = Path(server).resolve().parent.parent
    found = {
        path.stem.removeprefix("mod_"): str(path)
        for folder in reversed(_MODULE_FOLDERS)
        for path in sorted(prefix.glob(f"{folder}/mod_*.so"))
    }
    listed = toolchain.run([server, "-l"], f"asking {server} for its modules")
    for stem in re.findall(r"(\w+)\.c$", listed, re.MULTILINE):
        # Only the process models, such as prefork.c, have no prefix.
        found[stem.removeprefix("mod_") if stem.startswith("mod_") else f"mpm_{stem}"] = ""
    return found


def adapted(case: BenchmarkCase, search_paths: list[str | None]) -> BenchmarkCase:
    """Put the server's name into the command, and complete each LoadModule line with no path."""
    places = ((name, target.which(name, path)) for path in search_paths for name in _NAMES)
    name, server = next((place for place in places if place[1]), (_NAMES[0], None))
    *setup, step = case.steps
    case = replace(case, steps=[*setup, replace(step, argv=[name, *step.argv[1:]])])
    if server is None:
        return case  # which is then skipped, like any case whose program is missing
    modules = _modules(server)

    def completed(line: re.Match[str]) -> str:
        if (path := modules.get(line[1])) is None:
            raise UserError(f"{server} has no mod_{line[1]}, which {case.benchmark} needs")
        word = f'"{path}"' if " " in path else path
        return f"{line[0].rstrip()} {template.escape(word)}\n" if path else ""

    files = {file: _WITHOUT_PATH.sub(completed, text) for file, text in case.files.items()}
    return replace(case, files=files)

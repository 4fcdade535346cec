"""Runs a command under valgrind's Memcheck, and reads the heap errors that it finds."""

import re
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from xml.etree import ElementTree

from allocbench.base.errors import UserError
from allocbench.execute.launcher import Command, Usage
from allocbench.execute.workbench import Workbench

MISSING = "valgrind is needed to confirm each heap error; install it (Debian: apt install valgrind)"
_SECONDS = 600
_FRAMES_SEARCHED = 8
_FLAGS = ["--xml=yes", "-v", "-v", "--undef-value-errors=no", "--redzone-size=256"]
_LOADED = re.compile(r"Reading syms from (.+)\n.*svma (0x[0-9a-f]+), avma (0x[0-9a-f]+)")
_NOT_THE_PROGRAM = re.compile(r"/(vgpreload_[^/]*|libc\.so[^/]*)$")


@dataclass(frozen=True)
class Error:
    kind: str  # one of cve.manifest.ERRORS, or Memcheck's own name for any other
    functions: list[str]  # innermost first
    site: str  # object+offset, as workloads/probes/observer.c gives it
    at_heap_block: bool  # the address is in or beside a block, and not on the stack or far away


def _kind(error: ElementTree.Element) -> str:
    kind, freed = error.findtext("kind", ""), "free'd" in error.findtext("auxwhat", "")
    inside = " inside a block" in error.findtext("auxwhat", "")
    if kind == "InvalidFree":
        at_start = " is 0 bytes inside" in error.findtext("auxwhat", "")
        return "double free" if freed and at_start else "invalid free"
    access = {"InvalidRead": "read", "InvalidWrite": "write"}.get(kind)
    return f"{access} {'after free' if freed and inside else 'out of bounds'}" if access else kind


def _error(error: ElementTree.Element, shifts: dict[str, int]) -> Error:
    frames = error.findall("stack[1]/frame")
    site = ""
    for frame in frames:
        path = frame.findtext("obj", "")
        if path in shifts and not _NOT_THE_PROGRAM.search(path):
            site = f"{Path(path).name}+{int(frame.findtext('ip', ''), 16) - shifts[path]:#x}"
            break
    kind, frames = _kind(error), frames[:_FRAMES_SEARCHED]
    if kind == "double free":  # either of the two calls may be the one at fault
        frames += error.findall("stack[2]/frame")[:_FRAMES_SEARCHED]
    # The compiler's clones of a function have suffixes, such as .part.0.
    functions = [frame.findtext("fn", "?").partition(".")[0] for frame in frames]
    return Error(kind, functions, site, " block of size " in error.findtext("auxwhat", ""))


def run(command: Command, bench: Workbench, *flags: str) -> tuple[list[Error], Usage]:
    if not shutil.which("valgrind"):
        raise UserError(MISSING)
    with bench.folder() as folder:
        xml, log = folder / "errors.xml", folder / "log"
        files = [f"--xml-file={xml}".replace("%", "%%"), f"--log-file={log}".replace("%", "%%")]
        argv = ["valgrind", *_FLAGS, *flags, *files, *command.argv]
        timeout = command.timeout or _SECONDS
        result = bench.run(replace(command, argv=argv, timeout=timeout), None, folder)
        text = log.read_text(errors="replace") if log.exists() else ""
        shifts = {path: int(at, 16) - int(own, 16) for path, own, at in _LOADED.findall(text)}
        # Read error by error: the document is cut short if the program wrecks valgrind's own heap.
        document = xml.read_text(errors="replace") if xml.exists() else ""
        if "<state>RUNNING</state>" not in document:  # which must not pass for a clean program
            failure = result.failure()
            why = failure.detail if failure else "it wrote no report"
            raise UserError(f"valgrind could not run {command.argv[0]}: {why}")
        elements = map(ElementTree.fromstring, re.findall(r"<error>.*?</error>", document, re.S))
        errors = [_error(element, shifts) for element in elements]
    return [error for error in errors if not error.kind.startswith("Leak_")], result.usage

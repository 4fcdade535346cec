"""Other teams' allocators, as the system's packages provide them."""

import glob
import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from allocbench.base import elf, target, toml
from allocbench.base.errors import UserError

_SYSTEM_FOLDERS = ("/usr/lib/{arch}-linux-gnu", "/usr/lib64", "/usr/lib", "/usr/local/lib")


@dataclass(frozen=True)
class Peer:
    name: str
    description: str
    files: list[str]
    packages: dict[str, str]

    def find(self, arch: str) -> Path | None:
        """Its library for this architecture; of several versions in one place, the newest."""
        found = _search(self.files, arch)
        return Path(found) if found else None

    def require(self, arch: str) -> Path:
        if library := self.find(arch):
            return library
        manager = next((name for name in self.packages if target.which(name)), "apt")
        raise UserError(
            f"{self.name} is not installed for {arch}; install the package "
            f"{self.packages[manager]}, or give your own build as {self.name}=/path/to/lib.so"
        )


@target.on_target
def _search(files: list[str], arch: str) -> str | None:
    chosen = [glob.escape(f) for f in os.environ.get("LD_LIBRARY_PATH", "").split(":") if f]
    folders = chosen + [folder.replace("{arch}", arch) for folder in _SYSTEM_FOLDERS]
    files = [file.replace("{arch}", arch) for file in files]
    for pattern in dict.fromkeys(Path(folder, file) for folder in folders for file in files):
        matches = glob.glob(str(pattern))  # noqa: PTH207 (the pattern is absolute)
        for path in map(Path, sorted(matches, key=_numbers, reverse=True)):
            header = elf.inspect(path)
            if header and header.shared and header.arch == arch:
                return str(path.absolute())
    return None


def _numbers(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", text)]


def known() -> dict[str, Peer]:
    manifest = toml.read(Path(__file__).with_name("peers.toml"))
    return {name: _read(name, manifest.table(name)) for name in manifest.data}


def installed(arch: str) -> dict[str, Peer]:
    return {name: peer for name, peer in known().items() if peer.find(arch)}


def _read(name: str, table: toml.Table) -> Peer:
    table.allow("description", "files", "packages")
    files, packages = table.items("files", str), table.scalars("packages")
    return Peer(name, table.get("description", str), files, packages)


def _ask(*argv: str) -> str:
    """A package manager's first line of answer; nothing if it is absent or does not know."""
    try:
        done = subprocess.run(argv, capture_output=True, text=True, timeout=30, check=True)
    except (OSError, subprocess.SubprocessError):
        return ""
    return done.stdout.partition("\n")[0].strip()


def version(library: Path) -> str:
    """The owning package and its version; or else the file's real name, which often has one."""
    return _version(str(library))


@target.on_target
def _version(library: str) -> str:
    path = str(Path(library).resolve())
    if owner := _ask("dpkg-query", "--search", path).partition(": ")[0]:
        found = _ask("dpkg-query", "--show", "--showformat=${Package} ${Version}", owner)
    elif owner := _ask("pacman", "-Qqo", path):
        found = _ask("pacman", "-Q", owner)
    else:
        found = _ask("rpm", "-qf", "--qf", "%{NAME} %{VERSION}-%{RELEASE}", path)
    return found or Path(path).name

"""Where and with what a run's samples were taken."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec import UNSET, Struct, UnsetType

from allocbench.base.host import Host
from allocbench.model.numbers import Positive


def _of(executor: str, default: Any) -> Any:
    return field(default=default, metadata={"executor": executor})


@dataclass(frozen=True)
class Placement:
    """Where and how a plan is carried out. Each field is a flag, and is stored with the run."""

    executor: str = "local"
    image: str | None = _of("docker", None)
    cpuset: str | None = _of("docker", None)
    memory_limit: int | None = _of("docker", None)  # bytes
    mount: Sequence[str] = _of("docker", ())
    sbatch: Sequence[str] = _of("slurm", ())
    share_nodes: bool = _of("slurm", False)
    array_size: int | None = _of("slurm", None)


class Library(Struct, frozen=True, kw_only=True):
    path: str = ""
    sha256: str


class Emulator(Struct, frozen=True, kw_only=True):
    version: str = ""
    page_size: Positive  # as its guests saw it


class Container(Struct, frozen=True):
    image: str
    engine: str = ""
    user: int | None = None
    capabilities: Sequence[str] = ()
    warnings: Sequence[str] = ()  # the engine's, such as that it cannot forbid swap

    @property
    def short_image(self) -> str:
        return self.image.removeprefix("sha256:")[:12]


class Provenance(Struct, frozen=True, kw_only=True):
    allocbench: str = ""
    python: str = ""
    host: Host
    emulated: bool
    emulator: Emulator | None = None
    compiler: str = ""
    memory_method: str
    libraries: dict[str, Library]  # by label
    programs: dict[str, str]  # the SHA-256 of each of the plan's programs and files
    dropped_variables: Sequence[str] = ()
    container: Container | UnsetType | None = UNSET
    placement: Placement = Placement()

    def build_of(self, label: str) -> str:
        """Return the SHA-256 of an allocator's library, or "" if none was recorded."""
        return self.libraries[label].sha256 if label in self.libraries else ""

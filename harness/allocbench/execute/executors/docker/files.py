"""Decides how each of this machine's files that a plan reads gets into its container."""

import os
import stat
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from allocbench.base import paths, target
from allocbench.base.errors import UserError
from allocbench.model.plan import AnyPlan

CODE, SCRATCH, _TMP = Path("/allocbench"), Path("/var/scratch"), Path("/tmp")
_RESERVED = (CODE, SCRATCH, Path("/opt/venv"))


@dataclass(frozen=True)
class Files:
    bound: list[Path] = field(default_factory=list)
    # The members of each volume, by name. A volume starts with what the image has in its place.
    copied: dict[Path, dict[str, Path]] = field(default_factory=dict)

    @property
    def volumes(self) -> list[Path]:
        """The volumes to create. They are removed with the container, and are not its memory."""
        return sorted({CODE, SCRATCH, _TMP, *self.copied} - set(self.bound))


def needed(plan: AnyPlan, mounts: Iterable[str]) -> list[Path]:
    """Return the paths that a container must be given.

    Those that allocbench ships, that the image has, or that lie within another one are left out.
    """
    names = [*plan.needs, *plan.files]
    names += [name for a in plan.allocators for name in (a.folder, a.library)]
    found = {Path(name) for name in names if Path(name).is_absolute()}
    sources = (source for program in plan.programs.values() for source in program.sources)
    found |= {Path(source).parent for source in sources if Path(source).is_absolute()}
    found = {path for path in found if not target.owns(path)} | set(map(Path, mounts))
    found = {Path(os.path.normpath(path)) for path in found}
    return sorted(path for path in found if found.isdisjoint(path.parents))


def _open_to_all(top: Path) -> bool:
    for path in chain([top.resolve()], top.rglob("*")):
        mode = path.lstat().st_mode
        runs = stat.S_IXOTH if mode & stat.S_IXUSR else 0
        if ~mode & (stat.S_IROTH | runs):
            return False
    return True


def arrange(needs: list[Path], can_bind: bool) -> Files:
    files = Files()
    for path in needs:
        if not path.exists():
            raise UserError(f"{path} does not exist, and the container needs it")
        # Containers run as nobody, who needs a copy of whatever is private.
        if can_bind and path.parent != path and _open_to_all(path):
            files.bound.append(path)
            place = path
        elif paths.expand("~").is_relative_to(path):
            raise UserError(
                f"{path} would have to be copied into the container, with all of your home "
                "folder; work in a folder further down"
            )
        else:
            place = _TMP if _TMP in path.parents else path if path.is_dir() else path.parent
            members = list(path.iterdir()) if path == place else [path]
            names = {str(member.relative_to(place)): member for member in members}
            files.copied.setdefault(place, {}).update(names)
        if any(reserved.is_relative_to(place) for reserved in _RESERVED):
            raise UserError(
                f"{path} cannot be given to a container, whose own {place} it would hide; "
                "work in a folder further down"
            )
    return files

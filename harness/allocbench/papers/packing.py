"""An archive of a reproduction: its study, the user's sources, the versions and the results."""

import io
import json
import os
import tarfile
import zlib
from collections.abc import Collection, Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from allocbench import store
from allocbench.base import paths
from allocbench.base.errors import UserError
from allocbench.base.files import replacing
from allocbench.base.version import __version__
from allocbench.model.plan import Kind
from allocbench.model.runs import AnyRun
from allocbench.papers import record, running, studyfile
from allocbench.papers.record import Record
from allocbench.papers.studyfile import Source
from allocbench.store import documents
from allocbench.store.reading import HEADER, Version

RESULTS, _SOURCES, _INDEX, _FORMAT = "results", "sources", "pack.json", 1
_MOST_SOURCE_BYTES, _MOST_BYTES, _MOST_FILES = 256 << 20, 8 << 30, 200_000
# A folder that holds one of these was generated, and is no source.
_GENERATED = (HEADER, record.NAME, "CMakeCache.txt", "pyvenv.cfg", "CACHEDIR.TAG")
_ARCHIVES = (".tar", ".tar.gz", ".tgz", ".tar.xz")


@dataclass(frozen=True)
class Index:
    """pack.json. Its paths lie within the archive."""

    allocbench: str
    papers: list[str]  # whose figures the results serve
    home: str
    parameters: dict[str, str]
    moved: dict[str, str]  # by the text that named a source on the machine that packed it
    needs: list[str]  # what the results used, and the archive does not hold


def is_archive(name: str) -> bool:
    return name.endswith(_ARCHIVES)


def _files(path: Path, trees: Collection[Path]) -> Iterator[Path]:
    """Yield the sources at a path. A link to a folder is not followed."""
    if path.is_file():
        yield path
    for inner in sorted(path.iterdir()) if path.is_dir() else ():
        generated = inner.name == "__pycache__" or any((inner / n).exists() for n in _GENERATED)
        hidden = inner.name.startswith(".") or is_archive(inner.name)
        if not (generated or hidden or inner in trees or (inner.is_symlink() and inner.is_dir())):
            yield from _files(inner, trees)


def _used(run: AnyRun, home: Path) -> tuple[set[Path], set[Path]]:
    """Return the user's own files and folders that a run read, and what else of theirs it needs.

    Plugins, suites and CVE cases are packed wherever they lie, and libraries and inputs only from
    within the study's folder. A benchmark tree is someone else's work, and is never packed.
    """

    def own(names: Iterable[str]) -> set[Path]:
        # A portable path is absolute unless allocbench ships the file.
        return {Path(os.path.normpath(name)) for name in names if name.startswith("/")}

    plan = run.plan
    packed = own(allocator.folder for allocator in plan.allocators)
    packed |= own(source for program in plan.programs.values() for source in program.sources)
    if plan.kind in (Kind.RUN, Kind.PROFILE):
        packed |= own(case.here for case in plan.cases.values())
        packed |= own(case.cwd for case in plan.cases.values()) & {home}
    elif plan.kind in (Kind.CVE, Kind.VERIFY):
        packed |= own(case.folder for case in plan.cases.values())
    trees = {path for path in own(plan.needs) - packed if path.is_dir() or not path.exists()}
    others = own([*(a.library for a in plan.allocators if not a.version), *plan.needs]) - trees
    packed |= {path for path in others if path.is_relative_to(home)}
    return packed, trees | {path for path in others if not any(map(path.is_relative_to, packed))}


def _as_study(asked: Record) -> Source:
    """Write the command lines that were chosen for a paper as a study, with its trees to set."""
    quote = json.JSONEncoder(ensure_ascii=False).encode  # JSON's strings are TOML's too
    trees = {tree: name.replace("-", "_") for name, tree in asked.machine.trees.items()}
    lines = ["[parameters]", *(f"{name} = {quote(tree)}" for tree, name in trees.items())]
    for name, entry in asked.started.items():
        words = [f"{{{trees[word]}}}" if word in trees else word for word in entry.words]
        lines += ["", f"[experiments.{name}]", f"command = {quote(words)}"]
    return Source("\n".join(lines) + "\n", asked.home or str(Path.cwd()))


def _readme(asked: Record, runs: Iterable[AnyRun], index: Index) -> str:
    lines = [
        "This archive was made by `allocbench pack`. To measure it again, and to see the new",
        "figures beside these, run `allocbench reproduce ARCHIVE`.",
        "",
        f"{studyfile.NAME} is the study, whose paths start from {index.home}. {RESULTS}/ has the",
        "results, which `allocbench report` opens.",
        *(f"Used, but not packed: {name}" for name in index.needs),
    ]
    for run in runs:
        name, made, host = run.folder.name, run.provenance, run.provenance.host
        lines += ["", name, f"  {running.command_line(asked.started[name].words, Path(name))}"]
        lines.append(f"  {host.cpu} ({host.arch}), Linux {host.kernel}, {host.libc}")
        lines.append(f"  allocbench {made.allocbench}, Python {made.python}, {made.compiler}")
        for each in run.plan.allocators:
            lines.append(f"  {made.build_of(each.label)}  {each.label} {each.version}".rstrip())
    return "\n".join(lines) + "\n"


class Contents:
    """What the archive of a folder that `reproduce` wrote will hold."""

    def __init__(self, folder: Path) -> None:
        asked = record.read(folder)
        runs = [store.read(folder / n) for n in asked.started if (folder / n / HEADER).is_file()]
        if not runs:
            raise UserError(f"{folder} holds no results yet; finish it with reproduce --resume")
        source = asked.study or _as_study(asked)
        home, uses = Path(source.home), [_used(run, Path(source.home)) for run in runs]
        roots, needs = (set[Path]().union(*part) for part in zip(*uses, strict=True))
        if gone := sorted(path for path in roots if not path.exists()):
            raise UserError(f"{gone[0]} was used for these results, and is gone; restore it")
        top = Path(os.path.commonpath([home, *roots]))

        def inside(path: Path) -> str:
            return str(_SOURCES / path.relative_to(top))

        self.sources: dict[str, Path] = {}
        size = 0
        for file in (file for root in sorted(roots) for file in _files(root, needs)):
            size += file.stat().st_size * (inside(file) not in self.sources)
            self.sources[inside(file)] = file
            if size > _MOST_SOURCE_BYTES or len(self.sources) > _MOST_FILES // 2:
                raise UserError(
                    f"the sources pass the limit of {_MOST_SOURCE_BYTES >> 20} MiB or "
                    f"{_MOST_FILES // 2:,} files at {file}; give each suite a folder of its own"
                )
        moved = {str(root): inside(root) for root in roots}
        for root in (root for root in roots if root.is_relative_to(paths.expand("~"))):
            moved[f"~/{root.relative_to(paths.expand('~'))}"] = inside(root)
        # An archive of a reproduced archive must still find what the first study named.
        moved |= {old: moved[new] for old, new in source.moved.items() if new in moved}
        self.needs = sorted(map(str, needs))
        self._index = Index(
            __version__, asked.papers, inside(home), source.parameters, moved, self.needs
        )
        self._texts = {
            "README.txt": _readme(asked, runs, self._index),
            studyfile.NAME: source.text,
            _INDEX: json.dumps({"format": _FORMAT, **asdict(self._index)}, indent=1) + "\n",
        }
        self._results = [folder / record.NAME, *(run.folder for run in runs)]
        self._results += folder.glob(studyfile.OUTPUTS)

    def write(self, path: Path) -> None:
        def anonymous(entry: tarfile.TarInfo) -> tarfile.TarInfo:
            entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
            return entry

        with replacing(path) as staged, tarfile.open(staged, "w:gz", dereference=True) as archive:
            for name, text in self._texts.items():
                entry, data = tarfile.TarInfo(name), os.fsencode(text)
                entry.size = len(data)
                archive.addfile(entry, io.BytesIO(data))
            results = {f"{RESULTS}/{each.name}": each for each in self._results}
            for name, file in (self.sources | results).items():
                archive.add(file, name, filter=anonymous)


def _bounded(archive: tarfile.TarFile, path: Path) -> Iterator[tarfile.TarInfo]:
    size = 0
    for count, entry in enumerate(archive):
        if (size := size + entry.size) > _MOST_BYTES or count > _MOST_FILES:
            raise UserError(f"{path} holds over {_MOST_BYTES >> 30} GiB or {_MOST_FILES:,} files")
        yield entry


def unpack(path: Path, folder: Path) -> tuple[Index, Source]:
    """Unpack an archive into a new folder. Nothing in it is built or run."""
    if not hasattr(tarfile, "data_filter"):
        raise UserError("this Python cannot unpack an archive safely; use Python 3.11.4 or later")
    try:
        with tarfile.open(path) as archive:
            archive.extractall(folder, _bounded(archive, path), filter="data")
        if not (folder / _INDEX).is_file():
            raise UserError(f"{path} has no {_INDEX}; give an archive that `allocbench pack` made")
        document = documents.parse((folder / _INDEX).read_bytes())
        if documents.typed(document, Version).format > _FORMAT:
            raise UserError(f"{path} is from a newer allocbench; upgrade allocbench")
        index = documents.typed(document, Index)
    except tarfile.FilterError as error:
        raise UserError(f"{path} is not safe to unpack: {error}") from None
    except (tarfile.TarError, EOFError, zlib.error, documents.Damage) as error:
        raise UserError(
            f"{path} is damaged, or is no archive: {str(error).split(':')[0]}"
        ) from None

    def within(name: str) -> str:
        if not (found := (folder / name).resolve()).is_relative_to(folder.resolve()):
            raise UserError(f"{path} is not safe to unpack: it names {name}, which is outside it")
        return str(found)

    source = Source.of(folder / studyfile.NAME, index.parameters)
    Path(within(index.home)).mkdir(parents=True, exist_ok=True)
    moved = {old: within(new) for old, new in index.moved.items()}
    return index, replace(source, home=within(index.home), moved=moved)

"""Runs every linter over the files that git tracks, or over those under the given paths."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from allocbench import UserError
from allocbench.build import extras

ROOT = Path(__file__).resolve().parents[1]
TOOLS = Path(sys.executable).parent
C_SUFFIXES = (".c", ".cc", ".cpp")


def run(tool: str, *arguments: str | Path) -> bool:
    done = subprocess.run(
        [TOOLS / tool, *arguments], cwd=ROOT, text=True, capture_output=True, check=False
    )
    if done.returncode:
        print(f"{tool} failed:\n{done.stdout}{done.stderr}", flush=True)
    return done.returncode == 0


def tracked(paths: list[str]) -> list[Path]:
    listed = subprocess.check_output(["git", "ls-files", "-z", "--", *paths], cwd=ROOT, text=True)
    return [ROOT / name for name in listed.split("\0") if (ROOT / name).is_file()]


def flags_for(source: Path) -> list[str]:
    """Outside the CMake build, a source file needs no more than these."""
    if source.parent.name == "pass" and source.suffix == ".cpp":
        return extras.llvm_flags()
    standard = "-std=gnu11" if source.suffix == ".c" else "-std=gnu++17"
    return [
        standard,
        "-D_GNU_SOURCE",
        "-fsized-deallocation",
        "-Iallocators",
        "-Iallocators/include",
        *(f"-I{folder}" for folder in sorted(ROOT.glob("allocators/*/include"))),
    ]


def tidy(sources: list[Path]) -> bool:
    with tempfile.TemporaryDirectory() as build:
        ninja = f"-DCMAKE_MAKE_PROGRAM={TOOLS / 'ninja'}"
        if not run("cmake", "-S", "allocators", "-B", build, "-G", "Ninja", ninja):
            return False
        # The core is compiled once for each plugin. Checking it once is enough.
        database = Path(build, "compile_commands.json")
        entries = {Path(entry["file"]): entry for entry in json.loads(database.read_text())}
        database.write_text(json.dumps(list(entries.values())))

        def check(source: Path) -> bool:
            try:
                how = ["-p", build] if source in entries else ["--", *flags_for(source)]
            except UserError as error:  # LLVM is optional, except in CI
                print(f"clang-tidy skipped {source.relative_to(ROOT)}: {error}", flush=True)
                return os.environ.get("CI") != "true"
            gcc_flags = ["-Wno-unknown-warning-option", "-Wno-ignored-optimization-argument"]
            return run(
                "clang-tidy", "-quiet", *(f"-extra-arg={f}" for f in gcc_flags), source, *how
            )

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            return all(list(pool.map(check, sources)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fix", action="store_true", help="reformat instead of checking")
    parser.add_argument("paths", nargs="*")
    arguments = parser.parse_args()
    files = tracked(arguments.paths)
    python = [path for path in files if path.suffix in (".py", ".ipynb")]
    native = [path for path in files if path.suffix in (*C_SUFFIXES, ".h", ".hh")]
    sources = [path for path in native if path.suffix in C_SUFFIXES]

    passed = []
    if python and arguments.fix:
        passed += [run("ruff", "format", *python), run("ruff", "check", "--fix", *python)]
    elif python:
        passed += [run("ruff", "format", "--diff", *python), run("ruff", "check", *python)]
        passed += [run("mypy"), run("lint-imports", "--no-cache")]
    if native:
        passed.append(
            run("clang-format", *(["-i"] if arguments.fix else ["-n", "-Werror"]), *native)
        )
    if sources and not arguments.fix:
        passed.append(tidy(sources))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())

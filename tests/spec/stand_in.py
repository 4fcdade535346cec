"""Stands in for runcpu, runspec, specinvoke and specdiff, as the first argument says.

Written from SPEC's documented formats; it holds nothing of SPEC's. MODE picks a misbehaviour.
"""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

TOP, MODE = Path(os.environ["SPEC"]), os.environ.get("MODE", "")
EXPECTED = {"first.out": "-o own [seed] tuned\n", "second.out": "after first [] tuned\n"}


def write_comparison(folder):
    lines = [f"-C {folder}"]
    for name, text in EXPECTED.items():
        (TOP / name).write_text(text)
        lines.append(f"-k -o {name}.cmp {TOP}/bin/specdiff -m {TOP / name} {name} > {name}.cmp")
    (folder / "compare.cmd").write_text("\n".join(lines) + "\n")


def prepare(tool, *arguments):
    flags = dict(word[2:].partition("=")[::2] for word in arguments[:-1])
    assert {"nobuild", "noreportable"} <= flags.keys()
    assert (TOP / "config" / flags["config"]).exists()
    name, modern = arguments[-1], tool == "runcpu"
    home = next(TOP.glob(f"benchspec/*/{name}"))
    folder = home / "run" / f"run_base_{flags['size']}_my.label-64.0003"
    folder.mkdir(parents=True, exist_ok=True)
    program = Path(shutil.copy(next(home.glob("exe/*")), folder))
    (folder / "input").write_text("seed")
    (folder / "compare.cmd").unlink(missing_ok=True)
    start = f"{'numactl -l ' if MODE == 'submit' else ''}../{folder.name}/{program.name}"
    first = f"-i input -o first.out -e first.err {start} -o own"
    second = f"-o second.out -e second.err {start} after first"
    delay = " "
    if MODE == "generates":
        delay = f"\n  Generating input\n  Setting up environment for running {name}\n "
        (home / "run/run_base_test_my.label-64.0000").mkdir(exist_ok=True)
        (home / "run/run_base_test_my.label-64.0000/speccmds.cmd").write_text("another run's\n")
    if modern:
        lines = ["-E TOKEN 'hunter two'", "-E EMPTY ''", "-E LINES 'one\n-o two'"]
        lines += ["-E LD_PRELOAD /absent.so", "-E TUNING tuned", "-r", "-N C", f"-C {folder}"]
        lines += [f"{first} < input > first.out 2>> first.err", f"{second} > second.out 2>> e"]
        print(f"  Setting up {name} {flags['size']} base my.label-64 (1 copy):{delay}{folder.name}")
    else:
        lines = [f"-C {folder}", "-b 0", first, second]
        print(
            f"  Setting up {name} {flags['size']} base my default: existing{delay}({folder.name})"
        )
    (folder / "speccmds.cmd").write_text("\n".join(lines) + "\n")
    if modern or flags["action"] == "validate":
        write_comparison(folder)
    with (TOP / "calls").open("a") as calls:
        print(*arguments, file=calls)


def invoke(*arguments):
    folder, status = Path(arguments[arguments.index("-d") + 1]), 0
    for line in (folder / arguments[arguments.index("-f") + 1]).read_text().splitlines():
        if line.startswith("-k") and MODE != "lazy":
            command = shlex.join(shlex.split(line)[3:-2]) + f" > {shlex.split(line)[2]}"
            status |= subprocess.run(command, shell=True, cwd=folder).returncode
    return status


def diff(_, expected, name):
    if not Path(name).exists() or Path(expected).read_text() != Path(name).read_text():
        Path(f"{name}.mis").write_text("0001: differs\n")
        return 1
    print("specdiff run completed")


if __name__ == "__main__":
    assert "LD_PRELOAD" not in os.environ
    tool, *rest = sys.argv[1:]
    action = {"specinvoke": invoke, "specdiff": diff}.get(tool)
    sys.exit(action(*rest) if action else prepare(tool, *rest))

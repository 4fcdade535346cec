"""Measure the shipped result set again, and store the notebooks' outputs for it.

Run it on a quiet machine. If it is interrupted, the same --work continues it.
"""

import gzip
import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import click
import nbclient
import nbformat

from allocbench import papers, store
from allocbench.papers import choosing, record

HERE = Path(__file__).resolve().parent
SHIPPED = HERE / "results"
MOST_BYTES = 2_000_000
_UNUSED_COUNTER = re.compile(r"counter\.(?!server_)")
# Anything that starts at one of this machine's top folders, as a word or after a flag such as -I.
_TOPS = "|".join(re.escape(top.name) for top in Path("/").iterdir() if top.name != "dev")
_PATH = re.compile(rf"""(?:(?<![\w}}/.])|(?<=-[IL]))/(?:{_TOPS})(?:/[^\s"':,;]*)+""")


def experiments(machine: choosing.Machine) -> dict[str, bool]:
    """Return whether each experiment is timed, by the name of its folder in the shipped set."""
    every = (e for name in papers.names() for e in papers.find(name).experiments)
    return {task.name: task.timed for task in choosing.choose(every, machine)[0]}


def measure(
    work: Path,
    chosen: dict[str, bool],
    minutes: tuple[float, float],
    cves: Path | None,
    flags: list[str],
) -> None:
    """The timed experiments within the first budget, and then the others within the second."""
    allocbench = [sys.executable, "-m", "allocbench"]
    subprocess.run([*allocbench, "build", "-a", "all"], check=True, stdout=subprocess.DEVNULL)
    for timed, budget in zip((True, False), minutes, strict=True):
        if not (only := [f"--only={name}" for name in chosen if chosen[name] is timed]):
            continue
        resuming = (work / record.NAME).exists()
        if cves and resuming and not (work / "cves").exists():
            shutil.copytree(cves, work / "cves")
        started = time.monotonic()
        command = [*allocbench, "reproduce", "all", "--resume" if resuming else "--out", str(work)]
        command += ["--budget", f"{budget}m", *only, *flags]
        # Status 1 is a failed run, which the figures mark.
        if subprocess.run(command, check=False, stdout=subprocess.DEVNULL).returncode > 1:
            raise click.ClickException(f"measuring stopped; continue it with --work {work}")
        click.echo(f"That took {time.monotonic() - started:.0f} s, drawing included.", err=True)


def _write(path: Path, *documents: Any) -> None:
    """One a line, with each path of this machine cut down to its last name."""

    def anonymous(value: Any) -> Any:
        if isinstance(value, dict):
            return {anonymous(key): anonymous(each) for key, each in value.items()}
        if isinstance(value, list):
            return [anonymous(each) for each in value]
        if isinstance(value, str):
            return _PATH.sub(lambda found: Path(found[0]).name, value)
        return value

    lines = (json.dumps(anonymous(each), separators=(",", ":")) + "\n" for each in documents)
    data = "".join(lines).encode()
    path.write_bytes(gzip.compress(data, mtime=0) if path.suffix == ".gz" else data)


def _trim_batch(sample: dict[str, Any], keep_endings: bool) -> None:
    for key in ("elapsed", "guard_method", *["endings"] * (not keep_endings)):
        sample.pop(key, None)
    counts = sample["metrics"]
    sample["metrics"] = {key: n for key, n in counts.items() if n or key in ("trials", "late")}


def _pack_run(source: Path, target: Path) -> None:
    """Every sample is kept, less its log, its proof, and what else no figure shows."""
    run, header = store.read(source), json.loads((source / "run.json").read_text())
    header["provenance"]["host"]["name"] = "shipped"
    # A run that stopped by itself had planned many more blocks.
    del header["plan"]["blocks"][len(run.plan.blocks) :]
    header["plan"]["checkpoints"] = []
    unused = {"log", "served", "inputs", "started", "exit_status", "signal", "stacks"}
    if source.name != "nginx-watermarks":
        unused |= {"timeline", "series"}
    stored = map(json.loads, (source / "samples.jsonl").read_text().splitlines())
    samples = [{key: each[key] for key in each if key not in unused} for each in stored]
    for sample in (each for each in samples if "series" in each):
        drawn = sample["series"].keys() & {"allocations", "alias_pages"}
        sample["series"] = {key: sample["series"][key] for key in sorted(drawn)}
    # A job's name only repeats its fields, and the names would be a fifth of the set.
    numbers = {job: str(number) for number, job in enumerate(run.plan.jobs)}
    for job in (job for block in header["plan"]["blocks"] for job in block["jobs"]):
        job["id"] = numbers[job["id"]]
    for sample in samples:
        sample["job"] = numbers[sample["job"]]
        for name in list(filter(_UNUSED_COUNTER.match, sample.get("metrics", ()))):
            del sample["metrics"][name]
        if "endings" in sample and sample["status"] == "ok":
            _trim_batch(sample, keep_endings=run.plan.kind != "protect")
    target.mkdir(parents=True)
    _write(target / "run.json", header)
    _write(target / "samples.jsonl.gz", *samples)
    if (source / "stop.json").exists():
        shutil.copy(source / "stop.json", target)


def pack(work: Path, chosen: dict[str, bool], results: Path) -> None:
    """An experiment that was not chosen keeps its shipped measurement."""
    staged = work / ".packed"
    shutil.rmtree(staged, ignore_errors=True)
    for header in work.glob("*/run.json"):
        _pack_run(header.parent, staged / header.parent.name)
    kept = json.loads((work / record.NAME).read_text())
    shipped = json.loads((SHIPPED / record.NAME).read_text())["started"]
    for name in (kept["left_out"].keys() & shipped.keys()) - chosen.keys():
        shutil.copytree(SHIPPED / name, staged / name)
        kept["started"][name] = shipped[name]
        del kept["left_out"][name]
    _write(staged / record.NAME, kept | {"only": [], "skip": []})
    shutil.rmtree(results, ignore_errors=True)
    shutil.move(staged, results)


def execute(source: Path, target: Path) -> None:
    notebook = nbformat.read(source, as_version=4)
    where = {"metadata": {"path": str(target.parent)}}
    nbclient.NotebookClient(notebook, resources=where, record_timing=False).execute()
    for cell in notebook.cells:
        # A warning would name this machine's files.
        if any(output.get("name") == "stderr" for output in cell.get("outputs", ())):
            click.echo(f"{source.name} warned: {cell.outputs}"[:1000], err=True)
            cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
    nbformat.write(notebook, target)


def gaps(results: Path) -> list[str]:
    found = [f"{name}: {why}" for name, why in record.read(results).left_out.items()]
    for name in papers.names():
        sheets = papers.load(name, results)
        found += [f"{name}, {sheet.name}: {sheet.missing}" for sheet in sheets if sheet.missing]
    return found


_FOLDER = click.Path(path_type=Path, file_okay=False, resolve_path=True)


@click.command(help=__doc__)
@click.option("--work", type=_FOLDER, required=True, help="For the full results, with their logs.")
@click.option("--into", type=_FOLDER, default=HERE, help="Where to write, if not this folder.")
@click.option("--timed", default=40.0, show_default=True, help="Minutes for the timed runs.")
@click.option("--untimed", default=6.0, show_default=True, help="Minutes for the trials.")
@click.option(
    "--cves", type=_FOLDER, help="A folder of `cve replay`, to take in place of a new one."
)
@click.option(
    "--suite-dir",
    "--juliet",
    "trees",
    type=_FOLDER,
    multiple=True,
    help="A built tree of PARSEC, mimalloc-bench or Juliet; repeat for several.",
)
@click.option("--only", multiple=True, help="Measure this experiment again, and keep the others.")
@click.option("--smallest", is_flag=True, help="Only try it out, at the smallest sizes.")
def main(
    work: Path,
    into: Path,
    timed: float,
    untimed: float,
    cves: Path | None,
    trees: tuple[Path, ...],
    only: tuple[str, ...],
    smallest: bool,
) -> None:
    for variable in ("PARSECDIR", "SPEC", "MIMALLOC_BENCH_DIR"):  # only the given trees are used
        os.environ.pop(variable, None)
    found = choosing.trees(trees)
    machine = choosing.Machine(found, generate_inputs="parsec" in found)
    known = experiments(machine)
    if unknown := set(only) - known.keys():
        raise click.UsageError(f"--only takes {', '.join(known)}; not {', '.join(unknown)}")
    chosen = {name: known[name] for name in only or known}
    flags = ["--smallest"] * smallest + ["--generate-inputs"] * machine.generate_inputs
    flags += [f"--suite-dir={tree}" for tree in trees]
    measure(work, chosen, (timed, untimed), cves, flags)
    into.mkdir(parents=True, exist_ok=True)
    pack(work, chosen, into / "results")
    for notebook in sorted(HERE.glob("*.ipynb")):
        execute(notebook, into / notebook.name)
    size = sum(path.stat().st_size for path in (into / "results").rglob("*.json*"))
    click.echo(f"The result set has {size:,} bytes.")
    if size >= MOST_BYTES:
        raise click.ClickException(f"that is over {MOST_BYTES:,}; measure with a smaller budget")
    if missing := gaps(into / "results"):
        raise click.ClickException(
            "\n".join(
                [
                    "there are gaps; the same --work with --timed 1 --untimed 1 fills small ones:",
                    *missing,
                ]
            )
        )


if __name__ == "__main__":
    main()

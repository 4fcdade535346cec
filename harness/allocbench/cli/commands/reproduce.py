"""allocbench reproduce"""

from __future__ import annotations

import shlex
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from allocbench.base.errors import UserError
from allocbench.cli import INTERRUPTED, values

if TYPE_CHECKING:
    from allocbench.papers.record import Record
    from allocbench.papers.running import Reproduction

_say = partial(click.echo, err=True)
_folder = partial(click.option, metavar="DIR", type=click.Path(path_type=Path))


@click.command(
    "reproduce",
    epilog="PAPER is freeguard, s2malloc, heapserver, dangzero, metalloc, overall for a "
    "comparison of every allocator, or all. Several share the runs that they have in common.",
)
@click.argument("names", metavar="PAPER...", nargs=-1)
@click.option(
    "--budget",
    metavar="TIME",
    callback=values.duration,
    help="Measure for at most this long, such as 90s or 2h.  [default: 10m]",
)
@_folder(
    "--suite-dir",
    "trees",
    multiple=True,
    help="A PARSEC, SPEC, mimalloc-bench or Juliet tree that you built; repeat for several.",
)
@click.option("--suite-config", metavar="NAME", help="The SPEC config that built the tree.")
@click.option(
    "-a",
    "--allocator",
    "allocators",
    metavar="ALLOC",
    multiple=True,
    help="An allocator of your own, to add to the comparisons; repeat for several.",
)
@click.option("--only", metavar="EXPERIMENT", multiple=True, help="One that --dry-run names.")
@click.option("--skip", metavar="EXPERIMENT", multiple=True, help="One to leave out.")
@click.option(
    "--smallest",
    is_flag=True,
    help="Take the smallest sizes and fewest repeats, to see that everything runs.",
)
@_folder("--out", help="A new folder for the results.  [default: under results/]")
@_folder("--resume", help="Do what is left in this folder, with a new budget, and draw again.")
@click.option("--dry-run", is_flag=True, help="Show the commands, and build and run nothing.")
def command(
    budget: float | None,
    out: Path | None,
    resume: Path | None,
    dry_run: bool,
    smallest: bool,
    **wishes: Any,
) -> int:
    """Run a paper's experiments, and write its figures and tables.

    Sizes and repeats are chosen to fit the budget. What this machine lacks is replaced or left
    out, and named with the reason.
    """
    from allocbench import store
    from allocbench.papers import budgeting, record, running

    if out and resume:
        raise UserError("--resume continues in its own folder, so leave out --out")
    if out and (out / record.NAME).exists():
        raise UserError(f"{out} already holds results; choose another --out, or use --resume {out}")
    if out:
        store.check_unused(out)
    asked = _record(record.read(resume) if resume else None, **wishes)
    folder = resume or out or Path("results", "reproduce-DATE")
    asked.smallest |= smallest
    work = running.Reproduction(asked, folder, budget or budgeting.DEFAULT)
    if dry_run:
        _rehearse(work)
        return 0
    if not work.tasks and not resume:
        reasons = "; ".join(f"{name}: {why}" for name, why in asked.left_out.items())
        raise UserError(f"nothing can be run ({reasons})")
    work.folder = resume or out or store.fresh_folder("reproduce")
    again = f"allocbench reproduce --resume {shlex.quote(str(work.folder))}"
    try:
        succeeded = work.carry_out(_say)
    except KeyboardInterrupt:
        _say(f"Interrupted, with every finished sample kept. Continue with: {again}")
        return INTERRUPTED
    _write(asked, work.folder)
    if asked.left_out:
        _say(f"To go on with what was left out: {again} --budget TIME")
    return 0 if succeeded else 1


def _record(
    earlier: Record | None,
    names: tuple[str, ...],
    trees: tuple[Path, ...],
    suite_config: str | None,
    allocators: tuple[str, ...],
    only: tuple[str, ...],
    skip: tuple[str, ...],
) -> Record:
    from allocbench import papers
    from allocbench.allocators.specs import select
    from allocbench.papers import choosing
    from allocbench.papers.record import Record

    chosen = list(dict.fromkeys(n for name in names for n in _expanded(name)))
    for name in chosen:
        papers.find(name)
    select(allocators)
    machine = choosing.Machine(choosing.trees(trees), suite_config, list(allocators))
    if earlier is None:
        if not chosen:
            raise UserError(f"name a paper: {', '.join(papers.names())} or all")
        return Record(chosen, machine, list(only), list(skip))
    if (chosen and chosen != earlier.papers) or (
        (trees or suite_config or allocators) and machine != earlier.machine
    ):
        raise UserError(
            "those papers, trees or allocators are not the ones that this folder was started "
            "with; give --resume without them, or start a new folder"
        )
    if only or skip:
        earlier.only, earlier.skip = list(only), list(skip)
    return earlier


def _expanded(name: str) -> list[str]:
    from allocbench import papers

    # A short budget goes to the first, so that is the comparison of everything.
    everything = sorted(papers.names(), key=lambda paper: paper != "overall")
    return everything if name == "all" else [name.lower()]


def _left_out(record: Record) -> None:
    from allocbench import papers

    for paper in map(papers.find, record.papers):
        for part in paper.omitted:
            click.echo(f"Not reproduced from {paper.title}: {part}.")
    for name, reason in record.left_out.items():
        click.echo(f"Left out {name}: {reason}.")


def _rehearse(work: Reproduction) -> None:
    from allocbench.cli.progress import duration
    from allocbench.papers.running import command_line

    for name, entry, seconds in work.rehearse():
        click.echo(f"{name}, about {duration(seconds)}")
        for note in (*entry.swaps, *entry.notes):
            click.echo(f"  {note}.")
        click.echo(f"  {command_line(entry.words, work.folder / name)}\n")
    _left_out(work.record)


def _write(record: Record, folder: Path) -> None:
    from allocbench import papers

    for name in record.papers:
        study, target = papers.load(name, folder), folder / "figures" / name
        click.echo(f"\n{study.paper.title}: {target / 'README.md'}")
        for sheet in study.save(target):
            state = "partly missing" if sheet.figures or sheet.tables else "missing"
            gap = f" ({state}: {sheet.missing})" if sheet.missing else ""
            click.echo(f"  {sheet.name}: {sheet.title}{gap}")
    click.echo()
    for name, entry in record.started.items():
        for note in (*entry.swaps, *entry.notes):
            click.echo(f"{name}: {note}.")
    _left_out(record)

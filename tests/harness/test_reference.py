"""docs/commands.md names every command and flag, and no flag that does not exist."""

import re
from pathlib import Path

import click
import pytest

from allocbench.cli import cli

TEXT = (Path(__file__).parents[2] / "docs/commands.md").read_text(encoding="utf-8")
SECTIONS = dict(section.split("\n", 1) for section in TEXT.split("\n## ")[1:])


def leaves(group, *path):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from leaves(command, *path, name)
        else:
            options = (p for p in command.params if isinstance(p, click.Option) and not p.hidden)
            yield " ".join([*path, name]), {f for o in options for f in o.opts + o.secondary_opts}


def named(text):
    return set(re.findall(r"(?<![\w-])(?:--[a-z][a-z-]*|-[a-z]\b)", text))


FLAGS = dict(leaves(cli))
SHARED = named(SECTIONS["Flags of every measuring command"])


@pytest.mark.parametrize("command", FLAGS)
def test_a_command_has_a_section_with_its_flags(command):
    headings = [heading for heading in SECTIONS if command in heading.split(" and ")]
    assert len(headings) == 1, f"docs/commands.md needs one section for `{command}`"
    documented = named(SECTIONS[headings[0]])
    if "--executor" in FLAGS[command]:
        assert FLAGS[command] >= SHARED or command == "reproduce"
        documented |= SHARED
    assert FLAGS[command] - documented == set()


def test_no_flag_is_made_up():
    assert named(TEXT) - set().union(*FLAGS.values()) == {"-h", "--help", "--version"}

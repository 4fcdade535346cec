"""The command line. Commands parse and print; each is a module in commands/ with a `command`.

`--help` imports every one of them, so they import the rest of allocbench inside their functions.
"""

import gc
import os
import signal
import sys
import warnings
from typing import NoReturn, cast

import click

from allocbench.base import discovery
from allocbench.base.errors import UserError
from allocbench.base.version import __version__

_COMMANDS = "allocbench.cli.commands"
USAGE_ERROR, INTERRUPTED = 2, 130


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return discovery.names(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        return cast(click.Command, discovery.module(_COMMANDS, cmd_name, "command").command)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="allocbench")
def cli() -> None:
    """Measure what a heap allocator costs and what it stops."""


def _refuse(message: str) -> NoReturn:
    click.echo(f"allocbench: error: {message}", err=True)
    sys.exit(USAGE_ERROR)


def main() -> None:
    # By default, a large report would search all its samples for cycles many times over.
    gc.set_threshold(100_000)
    warnings.formatwarning = lambda message, *_, **__: f"allocbench: warning: {message}\n"
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        status = cli.main(prog_name="allocbench", standalone_mode=False)
        sys.stdout.flush()
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        status = USAGE_ERROR
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "allocbench"
        _refuse(f"{error.format_message()} See '{command} --help'.")
    except UserError as error:
        _refuse(str(error))
    except (click.Abort, KeyboardInterrupt):
        status = INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 128 + signal.SIGPIPE
    except OSError as error:  # a full disk, a folder that may not be written, and the like
        _refuse(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    sys.exit(status or 0)

"""How a plan's programs are started when they are built for another architecture."""

import os
import re
import subprocess
from typing import Any

from allocbench.build import toolchain
from allocbench.build.programs import build_idler
from allocbench.errors import UserError
from allocbench.plan import Plan


def variables(plan: Plan) -> dict[str, str]:
    """A variable, not a flag, so that it reaches an emulator that a workload starts in turn."""
    return {"QEMU_PAGESIZE": str(plan.page_size)} if plan.page_size else {}


def describe(plan: Plan, env: dict[str, str]) -> dict[str, Any] | None:
    """The emulator, with the page size that its guests really see; None if there is no need."""
    emulator = toolchain.emulator(plan.arch)
    if not emulator:
        if plan.page_size not in (None, os.sysconf("SC_PAGE_SIZE")):
            raise UserError(
                f"--page-size needs an emulated --arch: on {plan.arch} itself the kernel sets it"
            )
        return None
    command = [*emulator, "-E", "LD_SHOW_AUXV=1", build_idler(plan.arch)]
    done = subprocess.run(command, env=env, capture_output=True, text=True, errors="replace")
    version = toolchain.version((emulator[0],))
    shown = re.search(r"AT_PAGESZ:\s*(\d+)", done.stdout)
    if done.returncode or not shown:
        said = done.stderr.strip().rpartition("\n")[2]
        raise UserError(f"{version} cannot run {plan.arch} programs here: {said}")
    if plan.page_size not in (None, int(shown[1])):
        raise UserError(f"{version} ignores the page size; --page-size needs qemu-user 7 or 8")
    return {"version": version, "page_size": int(shown[1])}

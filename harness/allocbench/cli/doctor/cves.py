"""What the real CVE cases and their verification need."""

import shutil
from collections.abc import Iterator

from allocbench.cli.doctor import Finding
from allocbench.measure.cve import releases


def findings() -> Iterator[Finding]:
    try:
        yield Finding("real CVE cases", "ok", f"installed on first use by {releases.client()}")
    except releases.Unavailable:
        yield Finding("real CVE cases", "absent", "install micromamba; the models run without it")
    valgrind = shutil.which("valgrind")
    yield Finding("cve verify", "ok" if valgrind else "absent", valgrind or "install valgrind")

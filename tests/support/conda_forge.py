"""Other builds and versions of programs than Debian's, from conda-forge."""

import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def installed(micromamba, *packages):
    """Yield a prefix that holds the packages, and that every user can read."""
    with tempfile.TemporaryDirectory(prefix="allocbench-conda-") as folder:
        Path(folder).chmod(0o755)
        prefix = Path(folder, "prefix")
        command = [micromamba, "create", "--yes", "--quiet", "--prefix", prefix]
        source = ["--override-channels", "--channel", "conda-forge"]
        subprocess.run([*command, *source, *packages], check=True, timeout=1800)
        yield prefix

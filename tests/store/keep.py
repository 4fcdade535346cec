"""Keeps a really measured result folder as a fixture of its format version.

    python tests/store/keep.py FOLDER NAME

The host's name and this machine's paths are replaced. expected.csv is today's report, whose figures
every later version must still give.
"""

import json
import subprocess
import sys
from pathlib import Path

from allocbench.base import paths

FORMATS = Path(__file__).parent / "formats"


def keep(source, name):
    header = json.loads((source / "run.json").read_text())
    target = FORMATS / str(header["format"]) / name
    target.mkdir(parents=True)
    host = json.dumps(header["provenance"]["host"]["name"])
    private = {
        str(paths.cache()): "/CACHE",
        str(paths.temporary()): "/TMP",
        str(paths.DATA): "/CHECKOUT",
        str(Path.home()): "/HOME",
        f'"name": {host}': '"name": "recorded"',
    }
    for path in [*source.glob("*.json*"), *source.glob("logs/*")]:
        text = path.read_text()
        for real, neutral in private.items():
            text = text.replace(real, neutral)
        copy = target / path.relative_to(source)
        copy.parent.mkdir(exist_ok=True)
        copy.write_text(text)
    report = [sys.executable, "-m", "allocbench", "report", ".", "--output", "expected.csv"]
    subprocess.run(report, cwd=target, check=True)


if __name__ == "__main__":
    keep(Path(sys.argv[1]), sys.argv[2])

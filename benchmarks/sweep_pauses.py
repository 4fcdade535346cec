"""Measures the pauses and the memory of Redis while rampart's strict preset sweeps its heap.

    python benchmarks/sweep_pauses.py [--live-mib 1024] [--rounds 10] [--requests 1000000]

Redis listens on a private socket. It is filled, and each round then overwrites keys at random.
Variables such as RAMPART_SWEEP_AT_ONCE_MIB reach the server.
"""

import csv
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click

_VALUE_BYTES = 400
_BYTES_PER_KEY = 512  # with the key, its entry and the table
_PATIENCE_S = 1800


def _output(*command: object, folder: Path | None = None) -> str:
    words = [str(word) for word in command]
    return subprocess.check_output(words, cwd=folder, text=True, timeout=_PATIENCE_S)


def _resident_mib(process: int) -> float:
    status = Path(f"/proc/{process}/status").read_text()
    return int(re.findall(r"RssAnon:\s+(\d+)", status)[0]) / 1024


def _write_at_random(folder: Path, keys: int, requests: int) -> dict[str, str]:
    flags = ["-s", "socket", "-t", "set", "-d", _VALUE_BYTES, "-P", 16, "--csv"]
    table = _output("redis-benchmark", *flags, "-r", keys, "-n", requests, folder=folder)
    return next(csv.DictReader(table.splitlines()))


def _fill(folder: Path, keys: int) -> None:
    """Make every key that redis-benchmark may choose."""
    script = (
        f"for i = 0, {keys - 1} do "
        f"redis.call('set', string.format('key:%012d', i), string.rep('x', {_VALUE_BYTES})) end"
    )
    _output("redis-cli", "-s", "socket", "eval", script, 0, folder=folder)


@click.command()
@click.option("--live-mib", type=click.IntRange(1), default=1024)
@click.option("--rounds", type=click.IntRange(1), default=10)
@click.option("--requests", type=click.IntRange(1000), default=1_000_000, help="In each round.")
def main(live_mib: int, rounds: int, requests: int) -> None:
    library = _output(sys.executable, "-m", "allocbench", "path", "rampart").removesuffix("\n")
    keys = (live_mib << 20) // _BYTES_PER_KEY
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        counters = folder / "counters"
        env = {"LD_PRELOAD": library, "RAMPART_PRESET": "strict"}
        env |= {"ALLOCBENCH_COUNTERS": str(counters)}
        command = ["redis-server", "--port", "0", "--unixsocket", "socket", "--save", ""]
        with subprocess.Popen(
            command, cwd=folder, env=os.environ | env, stdout=subprocess.DEVNULL
        ) as server:
            try:
                while not (folder / "socket").exists() and server.poll() is None:
                    time.sleep(0.05)
                _fill(folder, keys)
                click.echo(f"filled: {_resident_mib(server.pid):.0f} MiB")
                for _ in range(rounds):
                    row = _write_at_random(folder, keys, requests)
                    click.echo(
                        f"{_resident_mib(server.pid):.0f} MiB, {row['rps']} requests/s, "
                        f"p99 {row['p99_latency_ms']} ms, slowest {row['max_latency_ms']} ms"
                    )
            finally:
                server.terminate()
        totals = json.loads(counters.read_text().splitlines()[-1])["counters"]
    click.echo(
        f"{totals['sweeps']} sweeps, {totals['sweeps_in_rounds']} of them in steps, and "
        f"{totals['sweeps_failed']} failed. They took {totals['sweep_ns'] / 1e9:.1f} s in all, and "
        f"the longest pause was {totals['longest_sweep_step_ns'] / 1e6:.1f} ms."
    )


if __name__ == "__main__":
    main()

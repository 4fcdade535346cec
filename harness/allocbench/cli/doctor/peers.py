"""Which packaged allocators are installed."""

from collections.abc import Iterator
from functools import partial

from allocbench.allocators import peers
from allocbench.base import host
from allocbench.cli.doctor import Finding, attempt


def _version(peer: peers.Peer) -> str:
    return peers.version(peer.require(host.arch()))


def findings() -> Iterator[Finding]:
    for name, peer in peers.known().items():
        yield attempt(name, partial(_version, peer))

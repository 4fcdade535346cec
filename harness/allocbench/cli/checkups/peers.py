"""Which packaged allocators are installed."""

from collections.abc import Iterator
from functools import partial

from allocbench import host
from allocbench.cli.checkups import Finding, attempt
from allocbench.manifests import peers


def _version(peer: peers.Peer) -> str:
    return peers.version(peer.require(host.arch()))


def findings() -> Iterator[Finding]:
    for name, peer in peers.known().items():
        yield attempt(name, partial(_version, peer))

import json
import os
import re
import shutil
from dataclasses import replace

import pytest

from allocbench.allocators import peers, specs
from allocbench.base import host
from allocbench.base.errors import UserError

OTHER_ARCH = next(arch for arch in host.ARCHITECTURES if arch != host.arch())


@pytest.fixture(params=peers.known())
def peer(request, require):
    peer = peers.known()[request.param]
    require(str(peer.find(host.arch()) or f"/lib{peer.name}.so"), peer.packages["apt"])
    return peer


def test_a_peer_serves_a_run_and_its_version_is_kept(allocbench, peer, tmp_path):
    done = allocbench("run", "-a", peer.name, "--repeat", 1, "--out", "out", "--", "ls", "/")
    stored = json.loads((tmp_path / "out/run.json").read_text())["plan"]["allocators"][1]
    assert stored["origin"] == "packaged"
    assert re.search(r"\d+\.\d+", stored["version"])
    assert stored["version"] in done.stdout
    assert re.search(f'"malloc":"[^"]*{peer.name}', (tmp_path / "out/samples.jsonl").read_text())


def test_a_peer_is_listed_and_part_of_all(allocbench, peer):
    listed = {a["name"]: a for a in json.loads(allocbench("list", "allocators", "--json").stdout)}
    assert listed[peer.name]["version"]
    assert peer.name in [allocator.label for allocator in specs.select(["all"])]
    foreign = [allocator.label for allocator in specs.select(["all"], OTHER_ARCH)]
    assert (peer.name in foreign) == bool(peer.find(OTHER_ARCH))


def test_a_missing_peer_names_its_package():
    absent = replace(peers.known()["jemalloc"], files=["libnot-installed.so.1"])
    with pytest.raises(UserError, match=r"install the package (lib)?jemalloc"):
        absent.require(host.arch())


def test_the_library_path_comes_first_and_the_newest_wins(forwarder, tmp_path, monkeypatch):
    folder = tmp_path / "my [libs]"
    folder.mkdir()
    for number in (1, 3):
        shutil.copy(forwarder, folder / f"libmimalloc.so.{number}")
    (folder / "libmimalloc.so.4").write_text("not a library")
    monkeypatch.setenv("LD_LIBRARY_PATH", os.fspath(folder))
    found = specs.parse("mimalloc")
    assert (found.library, found.version) == (str(folder / "libmimalloc.so.3"), "libmimalloc.so.3")


def test_a_misspelt_peer_is_recognised(allocbench):
    assert "did you mean 'jemalloc'" in allocbench.refuses("path", "jemaloc")

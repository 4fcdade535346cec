"""What needs no engine and no cluster: flags, and what is sent to a container."""

from pathlib import Path

import pytest

from allocbench import UserError
from allocbench.execute import channel
from allocbench.execute.executors.docker import files, mirrors
from allocbench.model.allocators import Allocator
from allocbench.model.plan import Plan, Program


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--image", "x"], "--image needs --executor docker"),
        (["--executor", "docker", "--share-nodes"], "--share-nodes needs --executor slurm"),
        (["--memory-limit", "4"], "such as 512M"),
        (["--memory-limit", "0G"], "such as 512M"),
        (["--cpuset", "two"], "such as 0-3"),
        (["--mount", "absent"], "does not exist"),
    ],
)
def test_bad_flags(allocbench, flags, words):
    assert words in allocbench.refuses("check", *flags)


def test_only_the_users_own_files_are_sent():
    plan = Plan(
        "run",
        "x86_64",
        0,
        [
            Allocator("a", "a", "foreign", library="/usr/local/lib/liba.so"),
            Allocator("b", "b", "packaged", library="/usr/lib/libb.so"),
            Allocator("c", "c", "example", folder="allocbench:allocators/example"),
        ],
        {},
        [],
        None,
        programs={"p": Program(["/src/p/main.c"])},
        files=["/usr/bin/perl", "/data/tree/bin/x"],
        needs=["/data/tree", "/data/other/../tree2"],
    )
    expected = ["/data/tree", "/data/tree2", "/etc/mine", "/src/p", "/usr/local/lib/liba.so"]
    assert files.needed(plan, ["/etc/mine"]) == list(map(Path, expected))


@pytest.mark.parametrize("path", [Path.home(), Path("/")])
def test_a_home_folder_is_never_copied_to_an_engine(path):
    with pytest.raises(UserError, match="home"):
        files.arrange([path], can_bind=False)


def test_no_password_reaches_an_image(monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", "https://me:p@ss@index.example/simple/a@b")
    assert mirrors.build_arguments()["PIP_INDEX_URL"] == "https://index.example/simple/a@b"


@pytest.mark.parametrize("size", [1, 7, 1000])
def test_messages_survive_any_split(size):
    sent = [{"a": "é\n\udc80"}, {"b": [1.5, None]}]
    data, lines = b"".join(channel.encode(**message) for message in sent), channel.Lines()
    pieces = [data[at : at + size] for at in range(0, len(data), size)]
    assert [message for piece in pieces for message in lines.feed(piece)] == sent

"""The released commands, flags, variables, listings and manifest keys."""

import json
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import click
import pytest

from allocbench.cli import cli

HERE = Path(__file__).parent
STARTER = HERE / "plugins/starter"


def commands(group, prefix=""):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from commands(command, f"{prefix}{name} ")
        else:
            yield prefix + name, command


def described(parameter):
    facts = parameter.to_info_dict()
    found = {"values": 0 if facts.get("is_flag") else facts["nargs"]}
    if facts["multiple"]:
        found["repeats"] = True
    if choices := facts["type"].get("choices"):
        found["choices"] = sorted(choices)
    # The default of --arch is the machine's own.
    if isinstance(facts["default"], str | int | float | tuple) and "--arch" not in parameter.opts:
        found["default"] = facts["default"]
    if isinstance(parameter, click.Option):
        found["spellings"] = sorted([*parameter.opts, *parameter.secondary_opts])
    return found | ({} if facts["required"] else {"optional": True})


def test_commands_and_flags(pinned):
    found = {}
    for name, command in commands(cli):
        arguments = [p for p in command.params if isinstance(p, click.Argument)]
        found[name] = {f"argument {n + 1}": described(p) for n, p in enumerate(arguments)}
        for option in (p for p in command.params if p not in arguments):
            found[name] |= {flag: described(option) for flag in option.opts if flag[1] == "-"}
    pinned.data("commands", found)


def test_help_version_and_script(printed):
    for name, _ in commands(cli):
        assert printed(*name.split(), "-h") == printed(*name.split(), "--help") != ""
    assert printed("--version").startswith("allocbench, version ")
    (script,) = metadata.entry_points(group="console_scripts", name="allocbench")
    assert callable(script.load())


def listed(printed, what):
    return {item["name"]: item for item in json.loads(printed("list", what, "--json"))}


def test_listings(printed, pinned):
    found = {}
    for item in json.loads(printed("list", "--json")):
        kind = found.setdefault(item["type"], {"keys": set(item), "names": []})
        kind["keys"] &= set(item)
        kind["names"].append(item["name"])
    pinned.data("listings", {t: {k: sorted(v) for k, v in of.items()} for t, of in found.items()})


def test_suites(printed, pinned):
    keys = ("benchmarks", "sizes", "default_size", "needs_tree")
    suites = listed(printed, "suites")
    pinned.data("suites", {name: {key: of[key] for key in keys} for name, of in suites.items()})


def test_every_released_setting_of_an_allocator_is_still_allowed(printed, pinned):
    """Defaults are not pinned: an allocator may be tuned, or brought closer to its paper."""
    now = {}
    for name, allocator in listed(printed, "allocators").items():
        for option in allocator["options"]:
            assert {"default", "meaning"} <= option.keys()
            now[f"{name}:{option['name']}"] = (
                option["minimum"],
                option["maximum"],
                option["choices"],
            )

    def record():
        lines = (f"{k} {'|'.join(of) or f'{low}..{high}'}\n" for k, (low, high, of) in now.items())
        return "".join(lines)

    for line in pinned.text("allocator-options.txt", record).splitlines():
        option, values = line.split()
        low, high, choices = now[option]
        for value in values.replace("..", "|").split("|"):
            assert value in choices if choices else low <= int(value) <= high, line


@pytest.mark.parametrize(
    ("variable", "arguments"),
    [
        ("ALLOCBENCH_CACHE", ["path", STARTER]),
        ("XDG_CACHE_HOME", ["path", STARTER]),
        ("CC", ["path", STARTER]),
        ("CFLAGS", ["path", STARTER]),
        ("LLVM_CONFIG", ["path", "metalloc", "--pass"]),
        ("CXX", ["run", "-a", "glibc", "--suite", HERE / "manifests/cxx.toml"]),
        ("ALLOCBENCH_MEMORY_METHOD", ["run", "-a", "glibc", "--", "true"]),
        ("PARSECDIR", ["run", "--suite", "parsec", "--dry-run"]),
        ("SPEC", ["run", "--suite", "spec2017", "--dry-run"]),
        ("MIMALLOC_BENCH_DIR", ["run", "--suite", "mimalloc-bench", "--dry-run"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_variable_is_read(allocbench, tmp_path, variable, arguments):
    """Nothing can use a path below a plain file, so the command fails and quotes the value."""
    (tmp_path / "file").touch()
    value = str(tmp_path / "file/unusable")
    env = {variable: value} | ({"ALLOCBENCH_CACHE": ""} if variable == "XDG_CACHE_HOME" else {})
    done = allocbench(*arguments, env=env, status=2)
    assert value in done.stderr or variable in done.stderr


def test_ldflags_reach_the_linker(allocbench, tmp_path):
    allocbench("path", STARTER, env={"LDFLAGS": "-lno_such_library"}, status=2)


def test_the_defaults_of_run(allocbench, printed, tmp_path):
    plan = printed("run", "--dry-run")
    assert all(word in plan for word in ("quick", "small", "freeguard", "guarder", "s2malloc"))
    (scratch := tmp_path / "scratch").mkdir()
    env = {"TMPDIR": str(scratch), "SEEN": str(tmp_path / "seen")}
    allocbench("run", "-a", "glibc", "--suite", HERE / "manifests/where.toml", env=env)
    (folder,) = tmp_path.glob("results/run-*")
    assert Path((tmp_path / "seen").read_text().strip()).is_relative_to(scratch)
    blocks = {row["metric"]: row["n"] for row in allocbench.rows(folder)}
    assert (blocks["time"], blocks["memory"]) == ("5", "3")


@pytest.mark.parametrize(
    ("manifest", "benchmarks"),
    [("commands", ["built", "several"]), ("server", ["own", "fixed"]), ("extends", ["files"])],
)
def test_a_suite_may_use_every_released_key(printed, monkeypatch, manifest, benchmarks):
    monkeypatch.setenv("EVERY_KEY_DIR", str(HERE))
    suite = HERE / f"manifests/{manifest}.toml"
    plan = printed("run", "--suite", suite, "-a", "glibc", "--dry-run")
    assert all(name in plan for name in benchmarks)


def test_the_keys_of_a_cve_case(printed, pinned):
    """`list cves` reads every shipped case, so a key that one of them uses is accepted."""
    cases = [HERE.parents[1] / "cves" / name / "case.toml" for name in listed(printed, "cves")]
    keys = {key for case in cases for key in tomllib.loads(case.read_text())}
    pinned.data("cve-keys", sorted(keys))


def test_the_worker_answers_and_ends_with_its_input():
    done = subprocess.run(
        [sys.executable, "-m", "allocbench.worker"],
        input=json.dumps({"ping": True}) + "\n",
        capture_output=True,
        text=True,
        timeout=120,
        check=True,
    )
    assert json.loads(done.stdout) == {"pong": True}

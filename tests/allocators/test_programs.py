"""Real programs give the same results under every allocator as under glibc."""

import functools
import importlib.util
import os
import re
import subprocess
import sys

import pytest

pytestmark = pytest.mark.system

CXX = """
#include <bits/stdc++.h>
template <int N> std::map<std::string, std::vector<int>> build() {
    if constexpr (N == 0) return {};
    else { auto map = build<N - 1>(); map[std::to_string(N)].resize(N); return map; }
}
int main() { return static_cast<int>(build<20>().size()); }
"""
JAVA = """
import java.util.*;
import java.util.stream.*;
import java.util.zip.*;
public class Work {
    public static void main(String[] arguments) {
        System.out.println(IntStream.range(0, 400).parallel().mapToLong(i -> {
            Deflater deflater = new Deflater();
            deflater.setInput(String.valueOf(i).repeat(i * 20).getBytes());
            deflater.finish();
            long size = deflater.deflate(new byte[100000]);
            deflater.end();
            return size;
        }).sum());
    }
}
"""
NODE = """
const { Worker } = require('worker_threads'), zlib = require('zlib');
const rows = Array.from({ length: 50000 }, (_, i) => ({ i, text: 'x'.repeat(i % 200) }));
const packed = zlib.gzipSync(JSON.stringify(rows));
new Worker('require("worker_threads").parentPort.postMessage(Buffer.alloc(1e7, 1).length)',
    { eval: true }).on('message', size => console.log(size, zlib.gunzipSync(packed).length));
"""
PERL = """
my %words; $words{sprintf('%x', $_ * 7919 % 50021)} .= 'ab' x ($_ % 9) for 1 .. 200000;
my $child = fork; if (!$child) { %words = (); exit 0 } waitpid $child, 0;
my $text = join ',', map { "$_=$words{$_}" } sort keys %words;
print unpack('%32C*', $text), ' ', scalar(() = $text =~ /(?:ab){12,}/g), " $?\\n";
"""
SQL = """
create table t as with recursive n(i) as (select 1 union all select i + 1 from n where i < 100000)
    select i, printf('%.*c', i % 300, 'x') || (i * 7919 % 10007) as text from n;
create index by_text on t(text);
delete from t where i % 3 = 0;
select count(distinct text), sum(length(text)), length(group_concat(i)) from t;
"""
GIT = """
set -e; git init -q -b main .
for round in 1 2 3 4 5; do
    for file in $(seq 40); do seq $round $file 9000 > $file.txt; done
    git add . && git commit -qm "round $round"
done
git gc -q --aggressive; git fsck; git rev-parse HEAD; git log -p | git hash-object --stdin
"""
AWK = """
BEGIN {
    for (i = 0; i < 400000; i++) { text = text i ","; seen[i * 7919 % 50021] = i }
    print length(text), length(seen), split(text, parts, ","), gsub(/77+/, "x", text)
}
"""
PAGE = """<body><script>
const rows = Array.from({ length: 3000 }, (_, i) => `<li>${i * 7919 % 10007}</li>`);
document.body.innerHTML = `<ol>${rows.join('')}</ol>`;
document.body.textContent = `${document.querySelectorAll('li').length} rows`;
</script>"""
# Chromium has a malloc of its own, so this shows that a preload does not get in its way. It runs
# with no network and no message bus.
CHROMIUM = (
    "unshare --map-root-user --net env DBUS_SESSION_BUS_ADDRESS=disabled: "
    "DBUS_SYSTEM_BUS_ADDRESS=disabled: chromium --headless --no-sandbox --disable-gpu "
    "--disable-background-networking --user-data-dir=profile --dump-dom input.html"
)
GIT_IDENTITY = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in [("NAME", "t"), ("EMAIL", "t@example.org"), ("DATE", "2020-01-01T00:00Z")]
}
# Each key is the tool that the program needs. Its value is the command, and the name and the text
# of the file that the command reads.
PROGRAMS = {
    "g++": ("g++ -std=c++17 -O1 -frandom-seed=1 -S -o - input.cc", "input.cc", CXX),
    "git": ("sh input.sh", "input.sh", GIT),
    "perl": ("perl input.pl", "input.pl", PERL),
    "sqlite3": ("sqlite3 -batch -init input.sql :memory:", "input.sql", SQL),
    "node": ("node input.js", "input.js", NODE),
    "java": ("java Work.java", "Work.java", JAVA),
    "gawk": ("gawk -f input.awk", "input.awk", AWK),
    "chromium": (CHROMIUM, "input.html", PAGE),
}
ONLY_IN_FULL = ("gawk", "chromium")
PYTHON_SMOKE = ("test_dict", "test_list", "test_bytes", "test_fork1", "test_thread")
PYTHON_FULL = ("test_re", "test_set", "test_unicode", "test_json", "test_threading", "test_zlib")


@pytest.fixture(scope="module")
def output_of(library, tmp_path_factory):
    @functools.cache
    def run(command, allocator, file="unused", text="", preset=None):
        folder = tmp_path_factory.mktemp("program")
        (folder / file).write_text(text)
        env = {"PATH": os.environ["PATH"], "HOME": str(folder), "PYTHONMALLOC": "malloc"}
        env |= GIT_IDENTITY
        counters = tmp_path_factory.mktemp("counters") / "counters"
        if allocator:
            env |= {"LD_PRELOAD": str(library(allocator)), "ALLOCBENCH_COUNTERS": str(counters)}
        if preset:
            env[f"{allocator.upper()}_PRESET"] = preset
        done = subprocess.run(
            command, cwd=folder, env=env, input="", capture_output=True, text=True, timeout=900
        )
        assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
        assert counters.exists() == bool(allocator), "the allocator was not loaded"
        return done.stdout

    return run


every_program = pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.full] * (name in ONLY_IN_FULL)) for name in PROGRAMS],
)


@every_program
def test_results_are_unchanged_under_ramparts_strict_preset(output_of, require, name):
    require(name)
    command, file, text = PROGRAMS[name]
    expected = output_of(tuple(command.split()), None, file, text)
    assert output_of(tuple(command.split()), "rampart", file, text, "strict") == expected


def test_python_passes_its_own_regression_tests_under_ramparts_strict_preset(python_passes):
    assert python_passes(PYTHON_SMOKE, "rampart", "strict")


@every_program
@pytest.mark.full_except("rampart", "s2malloc", "heapserver", "dangzero")
def test_results_are_unchanged(output_of, require, plugin, name):
    require(name)
    command, file, text = PROGRAMS[name]
    expected = output_of(tuple(command.split()), None, file, text)
    assert expected.strip()
    assert output_of(tuple(command.split()), plugin, file, text) == expected


@pytest.fixture
def python_passes(output_of, lacking):
    if importlib.util.find_spec("test.test_dict") is None:
        lacking("needs Python's regression tests (Debian: libpython3-testsuite)")

    def run(modules, allocator, preset=None):
        present = [name for name in modules if importlib.util.find_spec(f"test.{name}")]
        output = output_of((sys.executable, "-m", "test", *present), allocator, preset=preset)
        return re.search(r"[Rr]esult: SUCCESS", output)

    return run


@pytest.mark.full_except("rampart", "s2malloc")
@pytest.mark.parametrize(
    "modules", [PYTHON_SMOKE, pytest.param(PYTHON_FULL, marks=pytest.mark.full)]
)
def test_python_passes_its_own_regression_tests(python_passes, plugin, modules):
    assert python_passes(modules, plugin)

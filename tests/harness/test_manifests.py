import random
import re

import pytest

from allocbench import UserError
from allocbench.allocators import options, specs
from allocbench.base import template


def labels(*texts):
    return [allocator.label for allocator in specs.select(texts)]


def test_the_baseline_always_comes_first():
    assert labels() == ["glibc", "freeguard", "guarder", "s2malloc"]
    assert labels("guarder", "glibc", "guarder") == ["glibc", "guarder"]
    assert {"freeguard", "guarder", "s2malloc"} <= set(labels("all"))
    assert "example" not in labels("all")


def test_effective_settings_include_the_defaults():
    allocator = specs.parse("s2malloc:nearby=04,env.TZ=a,b")
    assert allocator.env == {"S2MALLOC_NEARBY": "4", "TZ": "a,b"}
    assert (allocator.options["nearby"], allocator.options["seed"]) == ("4", "0")
    assert specs.parse("s2malloc:env.S2MALLOC_NEARBY=3").options["nearby"] == "3"


def test_a_value_may_hold_colons_and_equals_signs():
    allocator = specs.parse("one=glibc:env.GLIBC_TUNABLES=a.b=1:a.c=2")
    assert (allocator.label, allocator.env) == ("one", {"GLIBC_TUNABLES": "a.b=1:a.c=2"})


@pytest.mark.parametrize(
    ("texts", "words"),
    [
        (["gaurder"], "did you mean 'guarder'"),
        (["s2malloc:nerby=1"], "did you mean 'nearby'"),
        (["s2malloc:env.S2MALLOC_NERBY=1"], "did you mean 'S2MALLOC_NEARBY'"),
        (["s2malloc:nearby=-1"], "nearby cannot be '-1'"),
        (["s2malloc:nearby=two"], "whole number"),
        (["s2malloc:nearby"], "option=value"),
        (["guarder:canary=randum"], "did you mean 'random'"),
        (["glibc:arenas=1"], "use env.arenas=1"),
        (["x=/no/lib.so"], "does not exist"),
        ([f"x={__file__}"], "not a 64-bit shared library"),
        (["glibc=guarder"], "baseline"),
        (["a=guarder", "a=freeguard"], "two allocators"),
        ([""], "needs an allocator"),
    ],
)
def test_a_bad_allocator_is_refused_by_name(texts, words):
    with pytest.raises(UserError, match=re.escape(words)):
        specs.select(texts)


def test_options_are_read_as_the_compiler_reads_them(tmp_path):
    path = tmp_path / "options.def"
    path.write_bytes(
        b'\xef\xbb\xbf/* AB_OPTION(no, 0, 0, 0, "") */\r\n'
        b"AB_OPTION(depth, 2, /* least */ 0,\r\n"
        b'  8, "a \\"deep\\" /* not a comment */, "\r\n"two)")\r\n'
        b'AB_CHOICE(mode, "b", "a|"  "b", "which") // trailing\r\n'
    )
    assert list(options.read(path).values()) == [
        options.Option("depth", "2", 'a "deep" /* not a comment */, two)', 0, 8),
        options.Option("mode", "b", "which", choices=("a", "b")),
    ]
    path.write_text('/* one\ntwo */\nAB_OPTION(size, 1 << 4, 0, 99, "")\n')
    with pytest.raises(UserError, match=r"options\.def:3: expected"):
        options.read(path)


def test_any_text_survives_escaping():
    rng = random.Random(0)
    for _ in range(5000):
        text = "".join(rng.choices("{{}}$a1 ", k=rng.randrange(12)))
        assert template.expand(template.escape(text), {}) == text


def test_shell_and_awk_braces_are_not_placeholders():
    assert template.expand("${HOME} { print } {n} {{n}}", {"n": "1"}) == "${HOME} { print } 1 {n}"

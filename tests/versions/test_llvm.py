"""METAlloc's pass on the newest supported LLVM. Its own tests use the oldest, Debian 12's."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import conda_forge

NEWEST = 22
TESTS = Path(__file__).parents[1] / "allocators"
USING_THE_PASS = "test_pass_ or stack_objects or secondary_stacks or type_tag_example"


@pytest.mark.full
def test_the_pass_on_the_newest_llvm(require, tmp_path):
    packages = [f"{name}={NEWEST}" for name in ("llvmdev", "clang", "clangxx")]
    with conda_forge.installed(require("micromamba"), *packages) as prefix:
        # This clang would otherwise compile against a libc of its own.
        native = "--no-default-config --sysroot=/ --gcc-toolchain=/usr"
        for name in ("clang", "clang++"):
            (tmp_path / name).write_text(f'#!/bin/sh\nexec {prefix}/bin/{name} {native} "$@"\n')
            (tmp_path / name).chmod(0o755)
        env = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "CI": "true"}
        env["LLVM_CONFIG"] = str(prefix / "bin/llvm-config")
        chosen = ["-k", f"metalloc and ({USING_THE_PASS}) and not aarch64", "-m", "not full"]
        command = [sys.executable, "-m", "pytest", f"--basetemp={tmp_path}/inner", TESTS, *chosen]
        done = subprocess.run(command, env=os.environ | env, capture_output=True, text=True)
    print(done.stdout[-5000:])
    assert done.returncode == 0

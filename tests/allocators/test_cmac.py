"""CMAC-AES-128 against the examples of RFC 4493, section 4 (NIST SP 800-38B, appendix D.1)."""

import platform
from pathlib import Path

import pytest

KEY = "2b7e151628aed2a6abf7158809cf4f3c"
MESSAGE = (
    "6bc1bee22e409f96e93d7e117393172aae2d8a571e03ac9c9eb76fac45af8e51"
    "30c81c46a35ce411e5fbc1191a0a52eff69f2445df4f9b17ad2b417be66c3710"
)
pytestmark = pytest.mark.parametrize(
    ("length", "mac"),
    [
        (0, "bb1d6929e95937287fa37d129b756746"),
        (16, "070a16b46b4d4144f79bdd9dd04a287c"),
        (40, "dfa66747de9ae63030ca32611497c827"),
        (64, "51f0bebf7e3b9d92fc49741779363cfe"),
    ],
)


def test_portable(cmac, length, mac):
    assert cmac("portable", KEY, MESSAGE[: 2 * length]) == ["portable", mac]


def test_this_cpu(cmac, length, mac):
    path = "hardware" if "aes" in Path("/proc/cpuinfo").read_text().split() else "portable"
    assert cmac("auto", KEY, MESSAGE[: 2 * length]) == [path, mac]


@pytest.mark.skipif(platform.machine() == "aarch64", reason="test_this_cpu covers it")
def test_armv8_crypto_extension(cmac, require, length, mac):
    runner = (require("qemu-aarch64-static"), "-L", "/usr/aarch64-linux-gnu")
    compiler = require("aarch64-linux-gnu-gcc")
    assert cmac("auto", KEY, MESSAGE[: 2 * length], compiler, runner) == ["hardware", mac]

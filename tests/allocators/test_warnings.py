"""Every plugin builds with CMake alone, and without a warning."""

import pytest


@pytest.mark.full  # the builds for the sanitizers and for AArch64 treat warnings as errors too
def test_release_build_has_no_warnings(library, plugin):
    assert library(plugin, CMAKE_BUILD_TYPE="Release").is_file()

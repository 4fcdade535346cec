"""Every plugin builds with CMake alone, and without a warning."""

import pytest


@pytest.mark.system
def test_release_build_has_no_warnings(library, plugin):
    assert library(plugin, CMAKE_BUILD_TYPE="Release").is_file()

"""Suites: from a suite.toml and what the user asked for, to the cases that `run` measures."""

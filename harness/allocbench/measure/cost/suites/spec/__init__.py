"""SPEC CPU 2017 and 2006, from an install that the user has built. See docs/spec.md."""

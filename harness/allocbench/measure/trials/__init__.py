"""Runs a heap bug in many processes and counts the outcomes, for `protect` and `cve`."""

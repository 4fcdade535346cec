"""The tables and charts of `allocbench cve replay` and `allocbench cve verify`."""

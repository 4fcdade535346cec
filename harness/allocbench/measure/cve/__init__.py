"""`allocbench cve replay` and `allocbench cve verify`: known bugs in real programs."""

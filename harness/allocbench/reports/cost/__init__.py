"""The tables, notes and charts of `allocbench run` and `allocbench profile`."""

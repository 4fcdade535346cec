"""The tables and charts of `allocbench protect`."""

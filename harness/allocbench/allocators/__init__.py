"""Turns the text given to -a into an allocator, and writes new plugins."""

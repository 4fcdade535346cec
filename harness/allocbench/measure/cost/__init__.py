"""`allocbench run` and `allocbench profile`: what an allocator costs in time and memory."""

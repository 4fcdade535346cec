"""`allocbench check`: whether an allocator is a correct malloc."""

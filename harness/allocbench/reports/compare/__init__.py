"""`allocbench compare`: how each allocator has changed from one stored run to another."""

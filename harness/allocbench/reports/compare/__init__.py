"""`allocbench compare`: how each allocator's cost has changed from one stored run to another."""

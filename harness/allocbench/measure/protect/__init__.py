"""`allocbench protect`: how often an allocator stops each kind of heap bug."""

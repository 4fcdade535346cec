"""Times the allocators of a block in turns, so that they all meet the same noise."""

"""Sets cost against protection over several result folders, and ranks the allocators."""

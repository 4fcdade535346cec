"""Compiles allocators, workloads and the launcher into the cache."""

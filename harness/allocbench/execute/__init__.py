"""Starts workloads under an allocator, and carries plans out."""

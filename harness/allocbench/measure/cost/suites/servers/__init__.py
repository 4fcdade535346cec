"""Benchmarks that put a load on a server. See docs/servers.md."""

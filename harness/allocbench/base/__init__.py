"""Errors, paths, facts about the machine, and readers for TOML and ELF files."""

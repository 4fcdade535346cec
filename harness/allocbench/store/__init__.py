"""A run is a folder: run.json, an append-only samples.jsonl and logs (docs/result-format.md)."""

from allocbench.store.reading import StoreWarning, read, read_documents, read_runs
from allocbench.store.writing import (
    Writer,
    check_resumable,
    check_unused,
    create,
    differences,
    fresh_folder,
)

__all__ = [
    "StoreWarning",
    "Writer",
    "check_resumable",
    "check_unused",
    "create",
    "differences",
    "fresh_folder",
    "read",
    "read_documents",
    "read_runs",
]

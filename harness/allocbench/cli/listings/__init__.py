"""What `allocbench list` can list. Each module has `items()` for JSON and `tables(in_detail)`."""

"""What is declared: allocators, their options, and the TOML that describes them."""

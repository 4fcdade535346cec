"""The parts of `overview`: who is compared, on what, and who comes out ahead."""

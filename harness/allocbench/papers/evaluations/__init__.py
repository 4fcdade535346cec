"""One module for each paper, with its experiments and its exhibits as `PAPER`."""

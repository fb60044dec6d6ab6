"""Each primitive on a GPU."""

"""Running ops at once, and the tape that records them."""

"""Python's objects as a trace sees them. Nothing here needs a trace."""

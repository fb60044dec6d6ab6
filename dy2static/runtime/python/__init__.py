"""Python's calls, attributes and operators, on values that may be traced."""

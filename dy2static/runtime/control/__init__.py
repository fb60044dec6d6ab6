"""Branches, loops and effects, as ops of the program."""

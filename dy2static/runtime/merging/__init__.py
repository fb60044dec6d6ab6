"""Carrying Python values into and out of the blocks of a program."""

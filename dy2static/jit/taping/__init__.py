"""`value_and_grad` for a function that has been cut: its pieces are nodes of the eager tape.

Python runs the skeleton on the real arrays and floats, so the function does just what it did. `Shadow` knows which of
them are *tracked*: computed from the argument. Every operation that Python makes on those goes through a hook
(steps.py), which runs it as a small program. What no program can do is *foreign* (foreign.py). Its results are
tracked too, but a gradient that reaches one is an error.
"""

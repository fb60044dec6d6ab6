"""What every front is made of: boxes, views, traced numbers, the tape, and the `Tracer` and `Front` protocols."""

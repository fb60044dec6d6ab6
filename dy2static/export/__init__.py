"""What the routes out of Python share: `tracing.trace_model` describes a layer or a function as a `model.Model`."""

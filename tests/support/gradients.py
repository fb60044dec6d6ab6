"""Running a program's forward and backward halves, and checking them against finite differences."""

import numpy as np

from dy2static.backward.partial import differentiate, specialized, split
from dy2static.executor import prepare

from .programs import reference


class Differentiated:
    """A program as the tape runs it, with a gradient arriving at the `seeded` outputs (by default, all)."""

    def __init__(self, program, executor="numpy", seeded=None):
        self.program, self.joint = program, differentiate(program)
        forward, backward = split(self.joint)
        self.forward = prepare(forward, executor, len(forward.body.yields) - self.joint.output_count)
        self.backward = prepare(specialized(backward, seeded or [True] * len(self.joint.targets)), executor)

    def __call__(self, arrays, seeds):
        """One gradient per source, or None where it is absent."""
        found = self.backward(seeds, self.forward(arrays, None, False)[-1], False)[:-1]
        return [grad if present else None for grad, present in zip(found[::2], found[1::2], strict=True)]

    def check(self, arrays, generator):
        """Compare with a central difference along a random direction of each source. Returns the seeds used."""
        run, targets = reference(self.program), self.joint.targets
        outputs = run(*arrays)
        seeds = [generator.normal(size=outputs[i].shape) for i in targets]

        def loss(source, change):
            moved = run(*(array + change if i == source else array for i, array in enumerate(arrays)))
            return sum((moved[i] * seed).sum() for i, seed in zip(targets, seeds, strict=True))

        for source, grad in zip(self.joint.sources, self(arrays, seeds), strict=True):
            direction, step = generator.normal(size=arrays[source].shape), 1e-6
            assert grad is None or grad.shape == direction.shape
            slope = (loss(source, step * direction) - loss(source, -step * direction)) / (2 * step)
            found = 0 if grad is None else (grad * direction).sum()
            np.testing.assert_allclose(found, slope, rtol=1e-6, atol=1e-7, err_msg=f"input {source}")
        return seeds

"""Comparing derivatives with differences of the reference, for the results that have them."""

import numpy as np

_STEP = 2.0**-12  # Of each element's own size.
_AGREEMENT = 1e-4
_ANGLES = np.linspace(0, np.pi, 12, endpoint=False)


def flat(results):
    return np.concatenate([np.zeros(0), *(x.astype(float).ravel() for x in results if x.dtype.kind == "f")])


class Differences:
    """Those of `reference` around `arrays`. A direction has an array for each float64 one, and None for the others."""

    def __init__(self, reference, arrays, results):
        self.reference, self.arrays, self.centre = reference, arrays, flat(results)
        epsilons = flat([np.full(x.shape, np.finfo(x.dtype).eps) for x in results if x.dtype.kind == "f"])
        self.rounding = 32 * epsilons * np.abs(self.centre)

    def values_at(self, arrays):
        found = self.reference(arrays)
        is_comparable = not isinstance(found, Exception) and flat(found).shape == self.centre.shape
        return flat(found) if is_comparable else np.full(self.centre.shape, np.nan)

    def rise(self, direction, steps):
        moved = [x.copy("K") for x in self.arrays]
        for x, d in zip(moved, direction, strict=True):
            if d is not None:
                x[d != 0] += steps * _STEP * d[d != 0]
        return self.values_at(moved) - self.centre

    def along(self, direction, order):
        """The derivative from seven points, its error, and whether its estimates from either side agree."""
        rise = {k: self.rise(direction, k) for k in (-3, -2, -1, 1, 2, 3)}
        spread = np.max(np.abs(list(rise.values())), 0)
        noise = self.rounding + 1e-11 * spread
        left, right = (side * (18 * rise[side] - 9 * rise[2 * side] + 2 * rise[3 * side]) / 6 for side in (-1, 1))
        exists = np.isfinite(spread) & (np.abs(left - right) <= 0.1 * _AGREEMENT * spread + 8 * noise)
        found = (8 * (rise[1] - rise[-1]) - (rise[2] - rise[-2])) / 12
        if order == 2:
            found = (16 * (rise[1] + rise[-1]) - (rise[2] + rise[-2])) / 12
            for side in (-1, 1):
                bend = -5 * rise[side] + 4 * rise[2 * side] - rise[3 * side]
                exists &= np.abs(bend - found) <= _AGREEMENT * np.abs(found) + 16 * noise
        return found / _STEP**order, 16 * noise / _STEP**order, exists

    def in_plane(self, one, other, order):
        """The largest derivative in a plane of directions, and whether they are a linear or a quadratic form.

        At a tie, each direction may have a derivative although the function has none.
        """
        weights = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], 1)
        turned = [[None if a is None else c * a + s * b for a, b in zip(one, other, strict=True)] for c, s in weights]
        ahead, behind = (np.array([self.rise(direction, side) for direction in turned]) for side in (1, -1))
        quadratic = np.c_[weights**2, weights.prod(1)]
        fits, noise = True, self.rounding + 1e-11 * np.abs(ahead).max(0)
        for terms, found in [(weights, (ahead - behind) / 2), (quadratic, ahead + behind)][:order]:
            size, misfit = np.abs(found).max(0), found - terms @ np.linalg.pinv(terms) @ found
            fits &= np.abs(misfit).max(0) <= _AGREEMENT * size + 8 * noise
        return size / _STEP**order, fits & np.isfinite(size)

    def is_finite_only(self):
        """Whether each result is unaffected by the elements that are not finite."""
        stand_ins = [[np.nan_to_num(x, nan=k, posinf=k, neginf=k) for x in self.arrays] for k in (0.625, -1.75)]
        return np.all([self.values_at(arrays) == self.centre for arrays in stand_ins], 0)


def _sizes(x):
    """How far it makes sense to move each element. One that is not finite stays."""
    finite = np.where(np.isfinite(x), np.abs(x), 0)
    typical = np.median(finite[finite > 0]) if finite.any() else 1.0
    return np.where(np.isfinite(x), np.where(finite > 0, finite, typical), 0)


def _direction(sizes, random):
    return [None if s is None else s * random.uniform(-1, 1, s.shape) for s in sizes]


def varying(reference, arrays):
    """Which results change with the inputs. The others are steps, which look like a slope from far enough away."""
    direction = _direction([_sizes(x) if x.dtype == float else None for x in arrays], np.random.default_rng(0))
    around = Differences(reference, arrays, reference(arrays))
    return (around.rise(direction, 1e-4) != 0) & (around.rise(direction, -1e-4) != 0)


def faults(reference, derivative, arrays, order, random, may_be_nan, only=None, planes=1):
    """Descriptions of where `derivative(arrays, weights, direction)` is wrong.

    That gives the gradients of a weighted sum of the results; or for `order` 2, their change along `direction`.
    A result that has no such derivative, or is not among `only`, gets the weight 0.
    """
    if isinstance(results := reference(arrays), Exception):
        return
    around, sizes = Differences(reference, arrays, results), [_sizes(x) if x.dtype == float else None for x in arrays]
    for _ in range(2):  # The second time without the elements whose derivative is NaN, which hides the others'.
        direction = _direction(sizes, random)
        expected, error, exists = around.along(direction, order)
        found = [around.in_plane(direction, _direction(sizes, random), order) for _ in range(planes)]
        size, fits = np.max([each[0] for each in found], 0), np.all([each[1] for each in found], 0)
        allowed, is_used = 10 * _AGREEMENT * size + error, exists & fits
        if only is not None:  # At an extreme scale, a result that does not move may have underflowed.
            is_used &= (size > 0) & (only if only.shape == size.shape else False)
        if not may_be_nan:
            is_used &= around.is_finite_only()
        # Each result counts about as much as any other, and the typical weight is 1.
        typical = np.median(allowed[is_used & (allowed > 0)].tolist() or [1e-9])
        allowed = np.where(allowed > 0, allowed, typical)
        weights = np.where(is_used, random.uniform(0.5, 1.5, size.shape) * np.minimum(typical / allowed, 1e6), 0)
        if not weights.any():
            return
        scale = max(np.abs(d).max(initial=0) for d in direction if d is not None) or 1.0
        found = derivative(arrays, weights, [None if d is None else d / scale for d in direction])
        moving = [(g[d != 0], d[d != 0]) for g, d in zip(found, direction, strict=True) if d is not None]
        if all(np.isfinite(g).all() for g, _ in moving):
            unit = scale if order == 2 else 1
            total, wanted = sum((g * d).sum() for g, d in moving) * unit, (weights * expected)[is_used].sum()
            underflow = 1e-290 * (1 + sum(np.abs(d).sum() for _, d in moving) * unit)
            slack = np.hypot.reduce((weights * allowed)[is_used]) + underflow
            if np.isfinite(wanted) and not abs(total - wanted) <= slack:
                yield f"the derivative of order {order} is {total:.6g}, not {wanted:.6g} within {slack:.1g}"
            return
        if not may_be_nan:
            yield f"the derivative of order {order} is not finite: {found}"
            return
        sizes = [None if s is None else np.where(np.isfinite(g), s, 0) for s, g in zip(sizes, found, strict=True)]

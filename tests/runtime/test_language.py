"""The language and the standard library, on tensors and on numbers that come from them."""

import collections
import contextlib
import copy
import dataclasses
import enum
import functools
import itertools
import json
import math
import numbers
import operator
import types
import typing

import numpy as np

import dy2static as ds
from support.eager import converts, converts_or_is_refused, refused


class Mode(enum.Enum):
    GROW = 1
    SHRINK = 2

    def apply(self, x):
        return x * 2 if self is Mode.GROW else x / 2


class Pair(typing.NamedTuple):
    low: ds.Tensor
    high: ds.Tensor

    def width(self):
        return self.high - self.low if self.high > 0 else self.low


@dataclasses.dataclass(frozen=True)
class Gaussian:
    mean: ds.Tensor
    scale: float = 1.0


class Dual:
    def __init__(self, real, slope):
        self.real, self.slope = real, slope

    def __add__(self, other):
        return Dual(self.real + other.real, self.slope + other.slope)

    def __rmul__(self, factor):
        return Dual(factor * self.real, factor * self.slope)

    def __abs__(self):
        return -1 * self if self.real < 0 else self

    def __lt__(self, other):
        return self.real < other.real

    def __eq__(self, other):
        return bool(self.real > 0) == bool(other.real > 0)

    def __pow__(self, n):
        return self if self.real > 0 else Dual(self.real**n, self.slope)


def clipped(limit):
    def decorate(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            y = function(*args, **kwargs)
            return y if y.max() < limit else y / y.max()

        return wrapper

    return decorate


@converts
def test_comprehensions(x):
    positive = [v for v in x if v > 0]
    named = {f"h{i}": v * i for i, v in enumerate(x)}
    return sum(positive), len(positive), named, [a * b for a in x for b in (1, 2)], {i % 2 for i in range(4)}


@converts
def test_generators(x):
    def powers(v, n):
        for _ in range(n):
            v = v * 2 if v.sum() > 0 else v - 1
            yield v
        yield from (v, -v)

    first, *rest = powers(x, 3)
    return first, ds.stack(rest), next(v for v in powers(x, 1)), sum(v.sum() for v in powers(x, 2))


@converts
def test_generator_send(x):
    def averager():
        mean = yield
        while True:
            mean = 0.5 * mean + 0.5 * (yield mean)

    running = averager()
    next(running)
    return [running.send(v) for v in x]


@converts
def test_lambdas_and_decorators(x):
    @clipped(4)
    def scaled(v, *, by=2):
        return v * by

    steps = [lambda v, k=k: v + k if v.sum() > k else v - k for k in range(3)]
    return scaled(x, by=3), [step(x) for step in steps]


@converts
def test_context_managers(x):
    events = []

    @contextlib.contextmanager
    def scaled(factor):
        events.append("enter")
        try:
            yield factor if x.sum() > 0 else -factor
        finally:
            events.append("exit")

    with scaled(2.0) as factor, ds.no_grad(), contextlib.nullcontext(3) as three:
        frozen = x * factor * three
    with contextlib.suppress(KeyError):
        events.append({}["absent"])
    return frozen * x, events


@converts
def test_exit_stack(x):
    with contextlib.ExitStack() as stack:
        stack.enter_context(ds.no_grad())
        y = x * 2
    return y * x


@converts
def test_no_grad_as_a_decorator(x):
    @ds.no_grad()
    def target(v):
        return v * 2 if v.sum() > 0 else v

    return target(x) * x


@converts
def test_user_operators(x):
    a, b = Dual(x[0], x[1]), Dual(x[1], x[2])
    return abs(a + 2 * b), max(a, b).slope, a == b, a != b, pow(a, 2)


@converts
def test_enums(x):
    mode = Mode.GROW if x.sum() > 0 else Mode.SHRINK
    return mode.apply(x), mode, mode.name, mode.value, mode == Mode(1), Mode["GROW"], [each.value for each in Mode]


@converts
def test_named_tuples(x):
    pair = Pair(x.min(), high=x.max())
    if x.sum() > 1:
        pair = pair._replace(low=pair.low * 2)
    return pair, pair.width(), pair._asdict(), Pair._make(x[:2])


@converts
def test_dataclass_helpers(x):
    prior = Gaussian(x)
    if x.sum() > 0:
        prior = dataclasses.replace(prior, scale=2.0)
    return prior, [field.name for field in dataclasses.fields(prior)], prior.mean * prior.scale


@converts
def test_dataclass_as_dict(x):
    return dataclasses.asdict(Gaussian(x.detach(), x.sum().item()))


@converts
def test_deepcopy_of_objects(x):
    shared = [x.detach() * 2]
    twin = copy.deepcopy({"a": shared, "b": shared, "prior": Gaussian(shared[0]), "pair": Pair(1, 2)})
    twin["a"].append(1)
    return twin, shared


@converts
def test_reductions_over_lists(x):
    rows = list(x)
    return sum(rows, start=1), max(rows), min(rows, key=abs), any(v < 0 for v in x), all(x > 0), sorted(rows)


@converts
def test_iteration_builtins(x):
    return (
        list(zip(x, reversed(x), strict=True)),
        list(map(operator.mul, x, x)),
        len(list(filter(lambda v: v > 0.3, x))),
        dict(zip("abc", x, strict=True)),
        dict(collections.UserDict(ab=x)),
    )


@converts
def test_number_builtins(x):
    n, t = int(x.sum()), float(x[0])
    return divmod(n, 4), divmod(50, n * n + 1), pow(n, 2), abs(t), round(t), round(t / 7, ndigits=2), int("11", base=2)


@converts
def test_number_attributes(x):
    n, t = int(x.sum()), float(x[0])
    return n.real, n.imag, t.is_integer(), t.conjugate(), hasattr(t, "value"), hasattr(t, "hex"), t.__class__


@converts
def test_the_types_of_traced_values(x):
    n, t, text = int(x.sum()), x[0].item(), f"{x[0]:.1f}"
    kinds = (int, float, bool, str, numbers.Integral, numbers.Real, int | None, ds.Tensor, typing.Hashable)
    return (
        [[isinstance(each, kind) for kind in kinds] for each in (n, t, n > 0, text)],
        [(type(each), callable(each), np.isscalar(each), ds.is_tensor(each)) for each in (n, t, text)],
        isinstance((v for v in x), types.GeneratorType),
        (n == None, n is None, n == "3", n != (1,)),  # noqa: E711
    )


@converts
def test_single_dispatch(x):
    return describe(x), describe(x.sum().item()), describe(int(x.sum()))


@functools.singledispatch
def describe(value):
    return "other"


@describe.register
def _(value: float):
    return value * 2 if value > 0 else value


@converts
def test_math(x):
    t = abs(x.sum().item()) + 1
    return (
        [f(t) for f in (math.sqrt, math.log, math.exp, math.cos, math.floor, math.ceil, math.isfinite, math.log2)],
        math.prod(x.shape) * math.pi,
        math.isnan(x.sum()),
    )


@converts
def test_math_that_c_computes(x):
    t = abs(x.sum().item()) + 1
    found = math.log1p(t), math.expm1(t), math.atan2(t, 2), math.hypot(t, x[0]), math.gcd(int(t), 6), math.lgamma(t)
    return found, x * found[0] if math.isclose(t, 7.0, rel_tol=1e-3) else x


@converts
def test_itertools(x):
    rows = list(x)
    return (
        list(itertools.accumulate(rows)),
        list(itertools.accumulate(x, lambda a, b: a if a > b else a + b)),
        list(itertools.accumulate(x, max)),
        [a * b for a, b in itertools.pairwise(x)],
        [a - b for a, b in itertools.combinations(rows, 2)],
        list(itertools.chain(x, rows[:1])),
        list(itertools.chain.from_iterable([x, rows])),
        list(itertools.islice(itertools.cycle(x), 4)),
        list(itertools.starmap(operator.mul, itertools.product(x, [1, 2]))),
        list(itertools.zip_longest(x, [1], fillvalue=0)),
    )


@converts_or_is_refused
def test_itertools_that_decide(x):
    return list(itertools.takewhile(lambda v: v > 0, x)), list(itertools.compress("abc", x > 0))


@converts
def test_functools(x):
    bigger = functools.partial(max, key=lambda v: v.sum())
    return functools.reduce(bigger, [x, -x, x * x]), functools.reduce(lambda a, b: b if a is None else a + b, x, None)


@converts
def test_the_operator_module(x):
    rows = [x]
    if x.sum() > 0:
        operator.iadd(rows, [x * 2])
    return len(rows), operator.methodcaller("sum")(x), operator.neg(x), operator.not_(x[0] > 0), operator.truth(x[0])


@converts
def test_collections(x):
    groups, counts = collections.defaultdict(list), collections.Counter("aab")
    ordered, window = collections.OrderedDict(a=x, b=-x), collections.deque(maxlen=2)
    for i, v in enumerate(x):
        groups[i % 2].append(v)
        window.append(v)
    counts["c"] += 1
    ordered.move_to_end("a")
    return groups, counts.most_common(1), ordered, window, sum(window)


@converts
def test_a_class_defined_inside(x):
    class Gate:
        bias = 1.0

        def __call__(self, v):
            return v + self.bias if v.sum() > 0 else v

    return Gate()(x)


@converts
def test_strings_choose_branches(x):
    kind = "up" if x.sum() > 0 else "down"
    return {"up": ds.exp, "down": ds.tanh}[kind](x), kind.upper(), len(kind), kind in ("up", "left")


@refused("yield")
def test_a_yield_under_a_tensor_condition(x):
    def positive():
        for v in x:
            if v > 0:
                yield v

    return list(positive())


@refused("recursion")
def test_recursion_on_a_tensor(x):
    def halve(v):
        return v if v.sum() < 1 else halve(v / 2)

    return halve(x)


@refused("NumPy needs the elements")
def test_numpy_is_refused_by_name(x):
    return np.asarray(x)


@refused("register_hook")
def test_register_hook_is_refused_by_name(x):
    (x * 2).register_hook(print)


@dataclasses.dataclass
class Clamped:
    value: ds.Tensor
    history: list = dataclasses.field(default_factory=lambda: [ds.rand([])])

    def __setattr__(self, name, value):
        super().__setattr__(name, min(value, ds.ones([])) if name == "value" else value)

    def __post_init__(self):
        self.sign = 1 if self.value > 0 else -1


class Doubled(Clamped):
    def __init__(self, value):
        super().__init__(value * 2)

    @property
    def width(self):
        raise AttributeError

    def __getattr__(self, name):
        return len(name) if name == "width" else object.__getattribute__(self, name)


@converts
def test_a_dataclass_with_hooks_and_a_subclass(x):
    return Clamped(x[0].detach() * 1), Doubled(x[0]).sign, Doubled(x[1]).width


@converts
def test_sorting_objects_by_their_own_order(x):
    return [each.slope for each in sorted(Dual(v, i) for i, v in enumerate(x))]


@converts_or_is_refused
def test_a_handler_does_not_catch_what_tracing_raises(x):
    try:
        return json.dumps({"loss": x.sum().item()})
    except TypeError:
        return "unserialisable"


@refused("left unfinished")
def test_a_generator_that_is_dropped_before_its_cleanup(x):
    def rows():
        try:
            yield from x
        finally:
            print("closed")

    return next(rows())

"""Random draws. Each is a call to the real generator, in order, so a seeded stream is what it would have been."""

from __future__ import annotations

import copy
import ctypes
import functools
import operator
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias, get_args

import numpy as np

from dy2static.ir import dims, ops
from dy2static.ir.dispatch import Size, Value
from dy2static.ir.lib.arranging import common_sizes
from dy2static.ir.program import Var
from dy2static.ir.types import FLOAT64, INDEX, INT64, DType, TensorType

from ..core.eager import cuts
from ..core.number import KINDS, Number
from ..core.stand_ins import StandIn
from ..runtime.control import effects, recipes
from ..runtime.evaluation import call, new
from ..runtime.objects.kinds import is_constant
from ..runtime.objects.purity import owner_of
from ..runtime.python import accesses
from ..runtime.trace import current
from . import dtypes
from .box import NDArray, Scalar
from .operands import array_of, shape_of, unsupported, weak_kind
from .registry import FUNCTIONS, destination
from .state import arrays
from .typing import ArrayLike, RealArray, ShapeLike

Generator: TypeAlias = np.random.Generator | np.random.RandomState | random.Random
GENERATORS = get_args(Generator)
MAKERS: dict[Callable[..., Any], type] = {np.random.default_rng: np.random.Generator} | {
    kind: kind for kind in GENERATORS[1:]
}

# NumPy's distributions, by how many parameters come before `size`.
_PARAMETER_COUNTS = {
    name: count
    for count, names in enumerate([
        "random random_sample standard_normal standard_exponential standard_cauchy",
        "exponential poisson chisquare standard_gamma standard_t geometric rayleigh weibull pareto power zipf "
        "logseries",
        "uniform normal lognormal laplace logistic gumbel beta gamma binomial negative_binomial vonmises wald f "
        "randint integers noncentral_chisquare",
        "triangular hypergeometric",
    ])
    for name in names.split()
}  # fmt: skip
_INTEGERS = "poisson geometric zipf logseries binomial negative_binomial hypergeometric randint integers".split()  # noqa: SIM905
# Those that draw vectors, by the position and the name of the parameter that gives their length.
_VECTORS = {"multivariate_normal": (0, "mean", 2), "dirichlet": (0, "alpha", 1), "multinomial": (1, "pvals", 2)}
_PYTHON_FLOATS = """random uniform triangular gauss normalvariate lognormvariate expovariate vonmisesvariate
    gammavariate betavariate paretovariate weibullvariate"""
_DRAW, _REPARAMETRIZE = "a random draw", "Draw from the standard distribution, and shift and scale the result."


@dataclass
class Stream(StandIn):
    """Stands for a generator that is made inside the function, and so anew in each call."""

    kind: type = field()
    number: Number  # Its index in the `streams` of the running call.


def is_random(callee: object) -> bool:
    """Whether it draws from a generator, seeds one or makes one."""
    return type(owner_of(callee)) in GENERATORS or any(callee is each for each in (*MAKERS, np.random.seed))


def method_of(stream: Stream, name: str) -> Callable[..., NDArray | Number | None]:
    if not callable(getattr(stream.kind, name)):
        raise unsupported(f"`{stream.kind.__name__}.{name}`")
    return functools.partial(draw, stream, name)


def make_generator(maker: Any, /, *args: Any, **kwargs: Any) -> Stream | np.random.Generator:
    if args and isinstance(args[0], (Stream, np.random.Generator)) and maker is np.random.default_rng:
        return args[0]
    if any(
        isinstance(each, (Stream, np.random.BitGenerator, np.random.SeedSequence)) for each in (*args, *kwargs.values())
    ):
        raise unsupported("Making a generator from anything but a seed")

    def make(given: Any) -> tuple[RealArray]:
        streams = effects.running.get().streams
        streams.append(maker(*given[0], **given[1]))
        return (np.array(len(streams) - 1),)

    arrays().use()
    (number,) = effects.on_host(make, (args, kwargs), [INDEX], can_repeat=True)
    return new(Stream(MAKERS[maker], Number(number)))


def _note_draw(call: effects.Call, generator: Generator) -> None:
    """A draw is for good, unless the call may have to be taken back."""
    if (undo := call.undo) is None:
        call.has_acted = True
    elif id(generator) in undo:
        return
    elif isinstance(generator, np.random.Generator):
        bits = generator.bit_generator
        undo[id(generator)] = functools.partial(setattr, bits, "state", bits.state)
    elif isinstance(generator, np.random.RandomState):
        undo[id(generator)] = functools.partial(generator.set_state, generator.get_state(legacy=False))
    else:
        undo[id(generator)] = functools.partial(generator.setstate, generator.getstate())


def _lend_bits(generator: Any) -> tuple[RealArray, RealArray]:
    """The addresses of the C function that draws a float, and of its state. Compiled code runs with their lock."""
    call = effects.running.get()
    if is_own := isinstance(generator, int):
        generator = call.streams[generator]
    bits = generator._bit_generator
    if not is_own:
        _note_draw(call, generator)
        call.locks = sorted({*call.locks, bits.lock}, key=id)
    return np.array(ctypes.cast(bits.ctypes.next_double, ctypes.c_void_p).value), np.array(bits.ctypes.state_address)


def _next_double(function: RealArray, state: RealArray) -> tuple[np.float64]:
    return (np.float64(ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_void_p)(int(function))(int(state))),)


_next_double.c_expr = "((f64 (*)(void *)){0})((void *){1})"  # type: ignore[attr-defined]


def _uniform_without_python(generator: Generator | Stream) -> Number:
    """The commonest draw in a loop. The addresses are fetched once, where the generator is first known."""
    trace, known = current(), generator.number if isinstance(generator, Stream) else generator
    arrays().use()
    key = known.value if isinstance(known, Number) else id(known)
    if key not in arrays().lent_bits:
        with trace.inside((isinstance(key, Var) and key.scope) or trace.root), trace.unchecked():
            arrays().lent_bits[key] = effects.on_host(_lend_bits, known, [INDEX, INDEX], can_repeat=True)
    if not isinstance(generator, Stream):
        trace.holds_locks = True
        trace.act(is_silent=True)
    trace.effect_count += 1
    return Number(ops.host(*arrays().lent_bits[key], callback=_next_double, results=(TensorType((), FLOAT64),)))


def _drawn_directly(
    generator: Generator, action: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], type_: TensorType
) -> Value | None:
    """In a loop, the general way to Python would cost many times what the draw does. None if only that way will do."""
    trace, given = current(), [*args, *kwargs.values()]
    traced = [i for i, each in enumerate(given) if isinstance(each, (Number, NDArray))]
    values = [given[i].value if isinstance(given[i], Number) else given[i]._read() for i in traced]
    fixed = [each for i, each in enumerate(given) if i not in traced]
    is_stored_as_it_is = all(
        isinstance(given[i], Number) or given[i].dtype == x.dtype for i, x in zip(traced, values, strict=True)
    )
    if not (is_stored_as_it_is and all(map(_is_fixed, fixed))) or any(each.requires_grad for each in values):
        return None
    if not (traced or type_.shape):
        action(copy.deepcopy(generator), *args, **kwargs)  # It raises now, if it ever would.
    elif trace.must_see_errors():
        return None
    effects.require_python()
    index, running, dtype, count, names = (
        trace.expose(generator),
        effects.running.get,
        type_.dtype,
        len(args),
        list(kwargs),
    )
    makers = [(i, _real_maker(given[i])) for i in traced]
    constants = [None if i in traced else each for i, each in enumerate(given)]

    def drawn(real: Generator, arrays: Sequence[RealArray]) -> Any:
        filled = constants.copy()
        for (i, make), array in zip(makers, arrays):  # noqa: B905
            filled[i] = make(array)
        return action(real, *filled[:count], **dict(zip(names, filled[count:]))) if names else action(real, *filled)  # noqa: B905

    def callback(*arrays: RealArray) -> tuple[RealArray]:
        call = running()
        _note_draw(call, real := call.objects[index])
        if not call.locks:
            return (np.asarray(drawn(real, arrays), dtype),)
        with call.unlocked():
            return (np.asarray(drawn(real, arrays), dtype),)

    callback.is_trusted = True  # type: ignore[attr-defined]
    arrays().use()
    trace.act()
    return ops.host(*values, callback=callback, results=(type_,))


def _is_fixed(argument: object) -> bool:
    return is_constant(argument) or (type(argument) is tuple and all(map(is_constant, argument)))


def _real_maker(argument: Number | NDArray) -> Callable[[RealArray], Any]:
    if isinstance(argument, Number):
        return KINDS[argument.value.dtype]
    return operator.itemgetter(()) if isinstance(argument, Scalar) else np.asarray


def _drawn(
    generator: Generator | Stream,
    action: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    sizes: Sequence[Size],
    dtype: DType | None,
) -> Any:
    """The value of `action(generator, *args, **kwargs)`."""
    is_own, storage = isinstance(generator, Stream), dtype and dtypes.STORAGE[dtype]
    # Among tensors, backward may repeat the run, and only `on_host` replays what was drawn.
    if storage is not None and storage == dtype and not isinstance(generator, Stream) and not arrays().is_mixed:
        type_ = TensorType((dims.ANY,) * len(sizes), storage)
        if (drawn := _drawn_directly(generator, action, args, kwargs, type_)) is not None:
            return ops.reshape(drawn, sizes)

    def act(given: Any) -> tuple[RealArray, ...]:
        call = effects.running.get()
        real = call.streams[given[0]] if is_own else given[0]
        if not is_own:
            _note_draw(call, real)
        found = action(real, *given[1], **given[2])
        return () if dtype is None else (np.asarray(found, dtype).astype(storage, copy=False),)

    arrays().use()
    if not is_own:
        current().guards.pin(generator)
        current().act()
    shape = tuple(size if isinstance(size, int) else dims.ANY for size in sizes)
    types = [] if storage is None else [TensorType(shape, storage)]
    given = (generator.number if isinstance(generator, Stream) else generator, args, kwargs)
    found = effects.on_host(act, given, types, can_repeat=True, what=_DRAW, fix=_REPARAMETRIZE)
    return ops.reshape(found[0], sizes) if found else None


def sampled(
    generator: Generator | Stream,
    action: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    sizes: Sequence[Size],
    dtype: DType,
) -> Value:
    """A draw from a distribution, whose parameters have no gradient."""
    value: Value = _drawn(generator, action, args, kwargs, sizes, dtype)
    if dtype.kind != "f" and cuts.is_marking():  # An integer is not tracked, so no cut can mark it.
        (builder := recipes.RecipeBuilder(current(), snapshot=True)).recipe((args, kwargs))
        arrays().drawn_counts[current().as_var(value)] = builder.tracked, cuts.refusal(_DRAW, _REPARAMETRIZE)
    return value


def draw(generator: Generator | Stream, name: str, /, *args: Any, **kwargs: Any) -> Any:
    kind = generator.kind if isinstance(generator, Stream) else type(generator)
    method = getattr(kind, name)
    if name == "seed":
        return _drawn(generator, method, args, kwargs, [], None)
    if kind is random.Random:
        return _from_python(generator, name, args, kwargs)
    is_uniform = name in ("random", "random_sample", "rand") and not args and not kwargs
    if is_uniform and current().loop_depth and not arrays().is_mixed:
        return _uniform_without_python(generator)
    if name in ("choice", "permutation", "shuffle"):
        return _among(generator, kind, name, *args, **kwargs)
    dtype = dtypes.as_dtype(kwargs.get("dtype", INT64 if name in (*_INTEGERS, "multinomial") else FLOAT64))
    if name in ("rand", "randn"):
        sizes, is_number = shape_of(args), not args
    elif name in _PARAMETER_COUNTS or name in _VECTORS:
        count = _PARAMETER_COUNTS[name] if name in _PARAMETER_COUNTS else _VECTORS[name][2]
        size = args[count] if len(args) > count else kwargs.get("size")
        if len(args) > count + 1 or "out" in kwargs:
            raise unsupported(f"This call of `{name}`")
        sizes = _sizes(name, size, args[:count], kwargs)
        is_number = size is None and not sizes
    else:
        raise unsupported(f"The random draw `{name}`")
    value = sampled(generator, method, args, kwargs, sizes, dtype)
    if not is_number:
        arrays().use_library("numpy")
        return NDArray._of(value, dtype)
    if name == "integers" or (name == "randint" and kwargs.get("dtype", int) is not int):
        return Scalar._of(value, dtype)
    return Number(ops.cast(value, INT64 if name in _INTEGERS else FLOAT64))


def _sizes(name: str, size: ShapeLike | None, parameters: Sequence[ArrayLike], kwargs: dict[str, Any]) -> list[Size]:
    if name in _VECTORS:
        place, keyword, _ = _VECTORS[name]
        vector = array_of(parameters[place] if len(parameters) > place else kwargs[keyword])
        return [*([] if size is None else shape_of(size)), *vector._sizes]
    if size is not None:
        return shape_of(size)
    named = [value for key, value in kwargs.items() if key not in ("dtype", "method", "endpoint")]
    values: list[Value] = [
        array_of(each)._read() for each in (*parameters, *named) if each is not None and not weak_kind(each)
    ]
    return list(common_sizes(values)) if values else []


def _among(
    generator: Generator | Stream, kind: Any, name: str, /, *args: Any, **kwargs: Any
) -> NDArray | Number | None:
    """The generator chooses positions, as it would have, and the program gathers the elements."""
    if not args or kwargs.get("axis") or len(args) > (4 if name == "choice" else 1):
        raise unsupported(f"This call of `{name}`")
    arrays().use_library("numpy")
    pool = destination(args[0]) if name == "shuffle" and not isinstance(args[0], list) else array_of(args[0])
    if name == "shuffle" and pool is not args[0]:
        raise unsupported("Shuffling a list")
    count = pool.shape[0] if pool.ndim else args[0]
    size = count if name != "choice" else args[1] if len(args) > 1 else kwargs.get("size")
    method = kind.choice if name == "choice" else kind.permutation
    value = _drawn(generator, method, (count, *args[1:]), kwargs, [] if size is None else shape_of(size), INT64)
    positions = Number(value) if size is None else NDArray._of(value)
    chosen = FUNCTIONS["take"](pool, positions, 0) if pool.ndim else positions
    if name != "shuffle":
        return chosen
    pool[...] = chosen
    return None


def _from_python(generator: Generator | Stream, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if name == "choice" and len(args) == 1:
        count = call(len)(args[0])
        return accesses.get_item(args[0], _from_python(generator, "randrange", (count,), {}))
    if name not in (*_PYTHON_FLOATS.split(), "randint", "randrange", "getrandbits"):
        raise unsupported(f"The random draw `random.{name}`")
    dtype = FLOAT64 if name in _PYTHON_FLOATS.split() else INT64
    return Number(_drawn(generator, getattr(random.Random, name), args, kwargs, [], dtype))

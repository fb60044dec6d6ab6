"""The protocol by which a library's values and functions join a trace."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Protocol, TypeAlias, TypeVar

from dy2static.executor.places import Place
from dy2static.ir.dispatch import Value
from dy2static.ir.program import Operation, Var
from dy2static.ir.types import DType

from .eager.values import EagerValue
from .speculation import Speculation
from .tracer import Heuristics, Tracer, tracer
from .views import Step

if TYPE_CHECKING:
    from .box import Box

B = TypeVar("B", bound="Box")
# Makes a Python value from a run's outputs, the outside objects that the guard found, and a memo by identity.
Recipe: TypeAlias = Callable[[Sequence[EagerValue], Sequence[Any], dict[int, Any]], Any]
Store: TypeAlias = Callable[[Any, Any], None]  # Puts what a recipe has made into an outside object.
# The memo's key for the owners, by identity, of the memory that no result may share. Without it, each result is a copy.
IN_USE = -1

# Runs a program on its inputs. It is given the function that does, and gives the outputs.
Boundary: TypeAlias = Callable[[Any, Sequence[EagerValue]], list[EagerValue]]

FRONTS: dict[str, type[Front[Any]]] = {}
_OPTIONAL = {"torch": "dy2static.torch"}  # A library that we never import, and the package that has its front.


def registered() -> dict[str, type[Front[Any]]]:
    """`FRONTS`, with those of the libraries that the user has imported by now."""
    for library, package in _OPTIONAL.items():
        if package not in sys.modules and hasattr(sys.modules.get(library), "__version__"):
            importlib.import_module(package)
    return FRONTS


def spelled(recipe: Recipe, *form: object) -> Recipe:
    """Say what a simple recipe does, so that jit/shortcuts.py can do the same in straight code."""
    vars(recipe)["form"] = form
    return recipe


class Outputs(Protocol):
    """Collects the values that a program must give for Python values to be made again."""

    outputs: dict[Var, int]  # With their positions.
    snapshot: bool  # Whether boxes are taken as they are now, rather than as objects that last.
    is_for_host: bool  # Whether Python gets them in mid-program, where there is no tape.
    finds_by_lineage: bool  # See runtime/control/identities.py.

    def output(self, value: Value) -> int: ...
    def detached(self, value: Value) -> Value: ...
    def leaving(self, recipe: Recipe, position: int, order: Sequence[int] | None = None) -> Recipe: ...
    def leaving_items(self, recipe: Recipe, position: int) -> Recipe: ...
    def recipe(self, value: object) -> Recipe: ...
    def has_made(self, value: object) -> bool: ...
    def chain_of_views(self, view: B) -> tuple[Recipe, list[B]]: ...
    def step(self, step: Step) -> Recipe: ...


class Viewer(Protocol):
    """Makes the real values that one box stands for share memory."""

    def view(self, root: Any, steps: Sequence[Step]) -> Any: ...
    def blank(self, shape: Sequence[int], beside: Any) -> Any: ...
    def fill(self, view: Any, elements: Any) -> None: ...


class Front(Generic[B]):
    """One library, in one trace. `B` is its box.

    A subclass that is given a `name` is registered, and every trace then makes one. A method that is offered any
    value returns `NotImplemented`, or the value itself, unless it is the library's.
    """

    name: ClassVar[str]
    types: ClassVar[tuple[type, ...]]  # Its boxes, and its other stand-ins.
    converted_modules: ClassVar[tuple[str, ...]] = ()  # Ours, but with state to guard, so treated as the user's.
    heuristics: ClassVar[Heuristics | None] = None  # In force once it is used.
    reruns_on_error: ClassVar[bool] = False  # Whether a failed run is repeated in Python, for the library's error.
    stores_at_once: ClassVar[bool] = False  # Whether the program itself writes to its outside values.
    modes: ClassVar[tuple[tuple[ContextVar[Any], str], ...]] = ()  # Settings of the trace, with what sets each.

    def __init_subclass__(cls, name: str | None = None) -> None:
        super().__init_subclass__()
        if name is not None:
            cls.name, FRONTS[name] = name, cls

    def __init__(self, trace: Tracer) -> None:
        self.is_used = False
        self.calls_library = False  # Operators and methods alone could be those of another library.

    def use(self) -> None:
        """The function has turned out to hold code of this library."""
        if not self.is_used:
            self.is_used, trace = True, tracer()
            trace.heuristics = self.heuristics or trace.heuristics
            for front in trace.fronts.values():
                front.meet(self)

    def meet(self, used: Front[Any]) -> None:
        """That front, which may be this one, has just come into use."""

    def claim(self) -> Speculation | None:
        """What it has assumed about whose code the function is. If the trace fails, that is given up."""
        return None

    def note(self, operation: Operation) -> None:
        """Sees each op as it is appended."""

    def let_go(self) -> None:
        """The trace is over: drop what holds the call's values."""

    def place(self) -> Place | None:
        """The device that the program must run on. None leaves that to its inputs."""
        return None

    def boundary(self) -> Boundary | None:
        """For a library that records gradients itself, and so must see each run as one step."""
        return None

    # Values coming in

    def watch(self, value: object, expression: str, path: str, is_replaceable: bool) -> Any:
        """Guard an outside value, and make it an input. Returns what the trace should use for it."""
        return NotImplemented

    def is_replaced(self, value: object) -> bool:
        """Whether `watch` may give a stand-in for it, so that a tuple that holds it needs one too."""
        return False

    def adopt(self, value: object) -> Any:
        """A read-only box for a real array that no guard has replaced, such as a default argument."""
        return value

    def lift(self, value: object) -> Any:
        """A box for one of the library's scalars, which has met a traced value."""
        return value

    def receive(self, kind: type, value: Value) -> B | None:
        """A box for a new object of one of the library's classes, with elements that another front gives."""
        return None

    # Operations

    def overload(self, callee: object) -> Callable[..., Any] | None:
        """What runs in place of one of the library's functions."""
        return None

    def subscript(self, owner: object) -> Callable[[Any], Any] | None:
        """What runs in place of `owner[key]`, for one of the library's objects that is no box."""
        return None

    def get_attribute(self, owner: Any, name: str) -> Any:
        """Of one of `types`. `NotImplemented` leaves it to Python's rules."""
        return NotImplemented

    def set_attribute(self, box: B, name: str, value: object) -> bool:
        """False leaves it to Python's rules."""
        return False

    def index(self, key: object) -> Any:
        """The key of `box[key]`, without the alternatives that cannot be meant."""
        return key

    def promoted(self, operands: Sequence[Any], numbers: Sequence[DType]) -> DType | None:
        """The dtype in which an operator combines these with Python numbers, if they are all the library's."""
        return None

    def copy(self, box: B) -> Any:
        """`copy.copy(box)`."""
        return box._frozen()

    def read(self, box: B, value: Value) -> Value:
        """What a box that is no view, and holds `value`, reads as."""
        return value

    def call_out(self) -> Callable[[Sequence[Any]], Callable[[], None]] | None:
        """Python is about to run, and may change the library's values from outside.

        If the program could not follow some change, this gives a function of the call's objects. That runs before
        Python does, and gives one that raises afterwards if there was such a change.
        """
        return None

    def before_write(self, box: B, old: Value) -> None:
        """The box, which is no view, is about to be written in place."""

    # Values going out

    def recipe(self, box: B, outputs: Outputs) -> Recipe:
        """Makes the real value."""
        raise NotImplementedError

    def viewer(self, box: B) -> Viewer | None:
        """A front whose boxes have no views needs none."""
        return None

    def write_back(self, box: B, outputs: Outputs) -> tuple[Recipe, Store] | None:
        """Repeats the writes to a box from outside, unless it `stores_at_once`."""
        return None

    def conclude(self, written: Sequence[B], outputs: Outputs) -> None:
        """The last guards and refusals, once the function has returned. `written` are its boxes from outside."""

    def finish(self) -> None:
        """The program of a call is complete, and has its outputs."""

"""The bases of objects that exist only while a function is traced."""

from __future__ import annotations

from typing import Any, NoReturn

from dy2static.ir.errors import ConversionError


class StandIn:
    """Takes the place of one of Python's or a library's objects, and so cannot outlive the trace."""

    kind: type | None = None  # What `type` gives in converted code.


class Opaque(StandIn):
    """Only the runtime knows what to do with one. Any use by other code is refused."""

    __array_ufunc__ = None

    def refusal(self) -> ConversionError:
        raise NotImplementedError

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise self.refusal()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        raise self.refusal()


_SPECIAL_METHODS = """bool int float index hash repr format len iter getitem setitem contains call array neg abs
    eq ne lt le gt ge add radd sub rsub mul rmul truediv rtruediv"""
for _name in _SPECIAL_METHODS.split():
    setattr(Opaque, f"__{_name}__", Opaque._refuse)

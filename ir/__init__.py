"""What a program is: types, ops, blocks, text, and the passes that need no device."""

from . import ops, prim
from .prim import to_prim
from .prim.lowering import set_prim
from .program import Block, Operation, Program, Var
from .text import parse, to_text
from .verify import VerificationError, verify

__all__ = [
    "Block",
    "Operation",
    "Program",
    "Var",
    "VerificationError",
    "ops",
    "parse",
    "prim",
    "set_prim",
    "to_prim",
    "to_text",
    "verify",
]

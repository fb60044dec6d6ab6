"""Every traced function of NumPy and SciPy, against the real one."""

import re

import numpy as np
import pytest

from dy2static.ndarray.registry import FUNCTIONS, ROUTINES
from support import library_table, plain
from support.numpy_table import LINES, function_for

pytestmark = pytest.mark.cpu_only


@pytest.mark.parametrize("line", LINES, ids=lambda line: line[:40])
def test_on_the_interpreter(line):
    plain.agrees(*function_for([line]), backend="numpy")


@pytest.mark.heavy
@pytest.mark.parametrize("first", range(0, len(LINES), 4))
def test_natively(first):
    plain.agrees(*function_for(LINES[first : first + 4]), backend="native")


def test_the_table_uses_every_function():
    used = set(re.findall(r"(?:np\.|(?=special\.))([\w.]+)\(", " ".join(LINES)))
    used |= {name.partition(".")[0] for name in used} | {"bool"}
    through_operators = {"left_shift", "right_shift", "bitwise_and", "bitwise_or"}
    in_library_tables = set(re.findall(r"\w+", " ".join(line.text for line in library_table.LINES)))
    missing = set(FUNCTIONS) - set(ROUTINES) - used - through_operators
    assert {name for name in missing if name.rpartition(".")[2] not in in_library_tables} == set()
    assert sum(hasattr(np, name) for name in FUNCTIONS) >= 150

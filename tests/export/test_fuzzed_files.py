"""No file makes loading fail in any way but `FileFormatError`, or crashes what runs it."""

import collections
import random

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from dy2static import files
from support.file_fuzzing import exercise
from support.saved_files import description_of, load_description

WORDS = [*'(){},=:[]<>?1"\\٣²', "%0", "%1", "@0", "s0", "-1", '"a"', "nan", "9" * 5000, "float32", "checked", "grad"]
WORDS += ["program", "yield", "if", "while", "for", "neg", "list", "type", "array", "block", "at", "role"]


@pytest.mark.parametrize(("executor", "count"), [("numpy", 100), ("native", 6)])
def test_mutants(tmp_path, executor, count):
    outcomes = collections.Counter()

    # A smaller seed does not give a smaller change, so there is nothing to shrink.
    @settings(max_examples=count, phases=[Phase.generate])
    @given(st.integers(0, 2**32))
    def check(seed):
        outcomes[exercise(random.Random(seed), tmp_path, executor)] += 1

    check()
    assert outcomes["ran"] >= count / 10 and outcomes["refused"] >= count / 10


def test_arbitrary_text(tmp_path):
    @settings(max_examples=100)
    @given(
        st.sampled_from(["", "program (", "program () { neg(x="]), st.lists(st.sampled_from(WORDS) | st.text("%@0.e-s"))
    )
    def check(start, words):
        with pytest.raises(files.FileFormatError):
            load_description(tmp_path, description_of(" ".join([start, *words]), 3, 1))

    check()

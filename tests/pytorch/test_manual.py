"""The pages of the manual that have PyTorch code."""

import pytest

from support.manual import PAGES, examples, run_in_order, uses_torch


@pytest.mark.parametrize("page", [page for page in PAGES if any(map(uses_torch, examples(page)))], ids=lambda x: x.name)
def test_examples_run_in_order_and_print_what_follows_them(page, capsys):
    run_in_order(page, examples(page), capsys)

"""The examples that solve an inverse problem. Any warning, such as that of a line that is not compiled, fails them."""

import runpy
from pathlib import Path

import pytest
from PIL import Image

pytestmark = [pytest.mark.cpu_only, pytest.mark.heavy, pytest.mark.filterwarnings("error")]


@pytest.mark.parametrize(
    ("script", "options", "limit"),
    [("recover_initial_wave", [], 0.08), ("recover_conductivity", ["--cells", "12"], 0.03)],
)
def test_it_finds_the_truth_and_draws_it(script, options, limit, tmp_path):
    example = runpy.run_path(str(Path(__file__).parents[2] / f"examples/{script}.py"))
    assert example["main"]([*options, "--plot", str(tmp_path / "plot.png")]) < limit
    with Image.open(tmp_path / "plot.png") as picture:
        assert picture.width > picture.height > 100

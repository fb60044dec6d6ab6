"""What a user installs, and the ways to import it."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
INSTALLED_AS = {
    "dy2static": "dy2static",
    "ir": "dy2static/ir",
    "backward": "dy2static/backward",
    "executor": "dy2static/executor",
}
WHERE_IR_IS = "import dy2static.ir as ir; print(ir.__file__)"


def run_python(*arguments, cwd, **environment):
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(
        [sys.executable, *arguments], cwd=cwd, env=inherited | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


@pytest.fixture
def checkout(tmp_path):
    """A copy, because building writes into the tree and reuses whatever an earlier build left there."""
    copy = tmp_path / "checkout"
    for folder in [*INSTALLED_AS, "examples", "tests"]:
        shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, copy)
    return copy


def test_the_wheel_holds_every_source_file_under_one_name_and_runs(checkout, tmp_path):
    sources = {
        f"{target}/{path.relative_to(checkout / folder).as_posix()}"
        for folder, target in INSTALLED_AS.items()
        for path in (checkout / folder).rglob("*")
        if path.is_file()
    }
    assert {Path(name).suffix for name in sources} >= {".py", ".c", ".h", ".typed"}

    # By way of the source distribution, which therefore has to be complete as well.
    run_python("-m", "build", "--no-isolation", "--outdir", tmp_path / "dist", checkout, cwd=tmp_path)
    (path,) = (tmp_path / "dist").glob("*.whl")
    with zipfile.ZipFile(path) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == sources
        wheel.extractall(tmp_path / "site")

    found = run_python("-c", WHERE_IR_IS, cwd=tmp_path, PYTHONPATH=str(tmp_path / "site"))
    assert Path(found) == tmp_path / "site/dy2static/ir/__init__.py"


def test_a_checkout_works_without_being_installed(checkout):
    assert Path(run_python("-c", WHERE_IR_IS, cwd=checkout)) == checkout / "ir/__init__.py"

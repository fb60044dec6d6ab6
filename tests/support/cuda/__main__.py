"""Runs a script with the double in place of CuPy."""

import runpy
import sys
from pathlib import Path

from . import install

install()
sys.argv = sys.argv[1:]
sys.path.insert(0, str(Path(sys.argv[0]).parent))
runpy.run_path(sys.argv[0], run_name="__main__")

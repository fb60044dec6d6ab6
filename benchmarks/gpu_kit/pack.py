"""Pack the project, the shared yardsticks and the packages that a bare GPU machine lacks: pack.py ARCHIVE

That machine must have CuPy, PyTorch, JAX and pytest. The kit's `run.py` says how to go on.
"""

import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PYTHONS = ("3.11", "3.12", "3.13", "3.14")
PACKAGES = "gast astor safetensors fasteners ml_dtypes hypothesis sortedcontainers pytest-xdist execnet"
MOST_BYTES = 60_000_000


def add_packages(folder, version):
    """Unpacked, since the machine may have no pip."""
    with tempfile.TemporaryDirectory() as wheels:
        options = ["--quiet", "--disable-pip-version-check", "--no-deps", "--only-binary=:all:", "--dest", wheels]
        subprocess.run(
            [sys.executable, "-m", "pip", "download", *options, "--python-version", version, *PACKAGES.split()],
            check=True,
        )
        for wheel in Path(wheels).glob("*.whl"):
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(folder)


def main():
    (target,) = map(Path, sys.argv[1:])
    listed = subprocess.run(["git", "ls-files", "-z"], cwd=ROOT, capture_output=True, text=True, check=True).stdout
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        kit = Path(folder)
        for name in filter(None, listed.split("\0")):
            (kit / "project" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, kit / "project" / name)
        for name in ("bench", "conformance"):
            if (ROOT.parent / "shared" / name).exists():
                shutil.copytree(ROOT.parent / "shared" / name, kit / "shared" / name)
        shutil.copy(Path(__file__).with_name("run.py"), kit)
        for version in PYTHONS:
            add_packages(kit / "packages" / version, version)
        with tarfile.open(target, "w:gz") as archive:
            archive.add(kit, "gpu-kit")
    print(f"{target}: {target.stat().st_size / 1e6:.0f} MB")
    return target.stat().st_size > MOST_BYTES


if __name__ == "__main__":
    sys.exit(main())

"""The disk cache of compiled code."""

from __future__ import annotations

import atexit
import functools
import hashlib
import os
import shutil
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path


def digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:32]


def directory() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return _usable(os.environ.get("DY2STATIC_CACHE_DIR") or os.path.join(home, "dy2static"))


@functools.cache
def _usable(wanted: str) -> Path:
    """Code from the cache gets run, so a folder that another user could write to is not used."""
    path = Path(wanted).expanduser().absolute()
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        if path.stat().st_uid != os.getuid() or path.stat().st_mode & 0o022:
            raise PermissionError("other users can write to it")
        tempfile.TemporaryFile(dir=path).close()
    except OSError as error:
        warnings.warn(f"cannot cache compiled code in {path} ({error}); using a temporary folder", stacklevel=2)
        path = Path(tempfile.mkdtemp(prefix="dy2static-"))
        atexit.register(_remove, path, os.getpid())
    return path


def _remove(path: Path, owner: int) -> None:
    if os.getpid() == owner:  # A forked child leaves the folder to its parent.
        shutil.rmtree(path, ignore_errors=True)


def fetch(name: str, build: Callable[[Path], Path]) -> Path:
    """The cached file `name`. If it is missing or damaged, `build(scratch_folder)` makes it first."""
    folder = directory()
    entry, seal = folder / name, folder / f"{name}.sha256"
    try:
        if seal.read_text() == _checksum(entry):
            return entry
    except (OSError, ValueError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix="build-") as scratch:
        built, new_seal = build(Path(scratch)), Path(scratch, "seal")
        new_seal.write_text(_checksum(built))
        built.replace(entry)
        new_seal.replace(seal)
    return entry


def _checksum(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()

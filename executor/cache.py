"""The disk cache of compiled code: private to the user, bounded in size, and shared by any number of processes.

An entry is a file and its seal, which holds a checksum and is dated by the entry's last use. The seal is
created first and removed last, so it also tells our files from any others in the folder.
"""

from __future__ import annotations

import atexit
import contextlib
import hashlib
import os
import re
import shutil
import tempfile
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from .base import ExecutorError
from .privacy import is_mine, is_private_file, make_private_folder

_DEFAULT_MEGABYTES = 256
_SEAL_NAME = re.compile(r"(\w+-[0-9a-f]{32}\.\w+)\.sha256")
_SEAL_BYTES = 64
_SCRATCH_PREFIX = "dy2static-build-"
_ABANDONED_SECONDS = 24 * 3600  # Scratch folders of this age were left by a process that was killed.
_PATIENCE_SECONDS = 60  # With another process's build. It may have been suspended.

_temporary_folders: list[Path] = []
_warned_of: set[Path] = set()
_room: dict[Path, int] = {}  # The bytes that this process may add to a folder before it measures it again.


class Usage(NamedTuple):
    directory: Path
    entries: int
    bytes: int
    limit: int


class _Entry(NamedTuple):
    last_use: float
    bytes: int
    path: Path


def digest(*parts: str) -> str:
    return hashlib.sha256(os.fsencode("\0".join(parts))).hexdigest()[:32]


def directory() -> Path:
    """The folder that the environment names, whether or not it exists or is fit for use."""
    home = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    wanted = os.environ.get("DY2STATIC_CACHE_DIR") or os.path.join(home, "dy2static")
    return Path(os.path.realpath(os.path.expanduser(wanted)))


def limit() -> int:
    """In bytes."""
    text = os.environ.get("DY2STATIC_CACHE_MB") or str(_DEFAULT_MEGABYTES)
    with contextlib.suppress(ValueError, OverflowError):
        if float(text) >= 0:
            return int(float(text) * 2**20)
    raise ValueError(f"DY2STATIC_CACHE_MB must be a number of megabytes, such as 500, but is {text!r}")


def usage() -> Usage:
    """What the cache holds. This creates nothing."""
    return _summed(directory(), _entries(directory()))


def clear() -> Usage:
    """Remove every entry, and no other file. Returns what was freed; raises `OSError` if an entry cannot be removed."""
    folder = directory()
    freed = _summed(folder, entries := _entries(folder))
    for entry in entries:
        _remove(entry.path)
    _remove_abandoned_builds(folder)
    return freed


def obstacle() -> str | None:
    """Why new code cannot be kept in `directory()`, if it cannot."""
    try:
        _prepare(directory())
        with tempfile.TemporaryFile(dir=directory(), buffering=0) as probe:
            probe.write(b"\0")
    except OSError as error:
        return str(error)
    return None


def fetch(name: str, build: Callable[[Path], Path]) -> Path:
    """The cached file `name`, of the form `label-digest.suffix`.

    If it is missing, damaged or not private, `build(scratch_folder)` makes it first. An `OSError` from
    `build` is taken to be the folder's fault, and a temporary folder is tried instead.
    """
    folder = directory()
    try:
        return _fetch_at(folder / name, build)
    except OSError as error:
        problem = f"cannot cache compiled code in {folder} ({error})"
    for spare in _spare_folders():
        with contextlib.suppress(OSError):
            path = _fetch_at(spare / name, build)
            if folder not in _warned_of:
                _warned_of.add(folder)
                warnings.warn(f"{problem}; using a temporary folder. DY2STATIC_CACHE_DIR names another.", stacklevel=2)
            return path
    raise ExecutorError(f"{problem}, nor in a temporary folder. Make room, or set DY2STATIC_CACHE_DIR.")


def _fetch_at(path: Path, build: Callable[[Path], Path]) -> Path:
    _prepare(path.parent)
    if _is_sound(path):
        with contextlib.suppress(OSError):  # A read-only cache still serves what it has.
            os.utime(_seal(path))
        return path
    most_bytes = limit()
    with _turn_to_build(path):
        if not _is_sound(path):
            _make_room(path, _build(path, build), most_bytes)
    return path


def _prepare(folder: Path) -> None:
    """Checked at every use, since a folder may be deleted and then made again by someone else."""
    make_private_folder(folder)
    if os.statvfs(folder).f_flag & getattr(os, "ST_NOEXEC", 0):
        raise PermissionError(f"{folder} is on a file system that does not let code run")


def _spare_folders() -> Iterator[Path]:
    """Folders that last as long as this process."""
    yield from _temporary_folders[:]
    for parent in dict.fromkeys(map(os.path.realpath, (os.environ.get("TMPDIR") or "/tmp", "/tmp", "/var/tmp"))):
        if all(folder.parent != Path(parent) for folder in _temporary_folders):
            try:
                folder = Path(tempfile.mkdtemp(prefix="dy2static-", dir=parent))
            except OSError:
                continue
            atexit.register(_remove_temporary, folder, os.getpid())
            _temporary_folders.append(folder)
            yield folder


def _remove_temporary(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # A forked child leaves the folder to its parent.
        shutil.rmtree(folder, ignore_errors=True)


# One entry


def _seal(path: Path) -> Path:
    return path.with_name(f"{path.name}.sha256")


def _checksum(name: str, path: Path) -> bytes:
    """The name counts, so that one entry cannot pass for another."""
    return hashlib.sha256(name.encode() + path.read_bytes()).hexdigest().encode()


def _is_sound(path: Path) -> bool:
    try:
        return all(map(is_private_file, (path, _seal(path)))) and _seal(path).read_bytes() == _checksum(path.name, path)
    except OSError:
        return False


@contextlib.contextmanager
def _turn_to_build(path: Path) -> Iterator[None]:
    """Wait for a process that is building the same entry. This only saves work: builds may overlap safely."""
    with contextlib.suppress(FileNotFoundError):
        if not is_private_file(_seal(path)):
            _seal(path).unlink()
    _seal(path).touch(0o600)
    import fasteners  # Only a process that compiles needs it.

    lock = fasteners.InterProcessLock(_seal(path))  # It ends with its process, and a forked child does not inherit it.
    try:
        with contextlib.suppress(threading.ThreadError):  # Some file systems have no locks.
            lock.acquire(timeout=_PATIENCE_SECONDS, max_delay=0.02)
        yield
    finally:
        if lock.lockfile is not None:
            lock.lockfile.close()  # Which releases it, if it was taken.
        if not path.exists():
            _seal(path).unlink(missing_ok=True)


def _build(path: Path, build: Callable[[Path], Path]) -> int:
    """Returns the size of the new entry."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=_SCRATCH_PREFIX, ignore_cleanup_errors=True) as scratch:
        built, seal = build(Path(scratch)), Path(scratch, "seal")
        seal.write_bytes(_checksum(path.name, built))
        size = built.stat().st_size + _SEAL_BYTES
        for made, final in ((built, path), (seal, _seal(path))):
            made.chmod(0o600)
            made.replace(final)
    return size


def _remove(path: Path) -> None:
    """A process that has loaded the entry keeps its copy."""
    path.unlink(missing_ok=True)
    _seal(path).unlink(missing_ok=True)


# The whole folder


def _listing(folder: Path) -> dict[str, os.stat_result]:
    """This user's files."""
    found = {}
    with contextlib.suppress(OSError), os.scandir(folder) as items:
        for item in items:
            with contextlib.suppress(FileNotFoundError):
                if is_mine(status := item.stat(follow_symlinks=False)):
                    found[item.name] = status
    return found


def _entries(folder: Path) -> list[_Entry]:
    """The least recently used comes first."""
    files, entries = _listing(folder), []
    for name, seal in files.items():
        if (match := _SEAL_NAME.fullmatch(name)) and seal.st_size <= _SEAL_BYTES:
            size = files[match[1]].st_size if match[1] in files else 0
            entries.append(_Entry(seal.st_mtime, seal.st_size + size, folder / match[1]))
    return sorted(entries)


def _summed(folder: Path, entries: list[_Entry]) -> Usage:
    return Usage(folder, len(entries), sum(entry.bytes for entry in entries), limit())


def _make_room(newest: Path, size: int, most_bytes: int) -> None:
    """Measuring a full cache takes about as long as compiling, so it is left with room to spare."""
    folder, spare = newest.parent, most_bytes // 16
    _room[folder] = min(_room.get(folder, 0), spare) - size
    if _room[folder] >= 0:
        return
    entries = _entries(folder)
    total = sum(entry.bytes for entry in entries)
    for entry in entries:
        if total > most_bytes - spare and entry.path != newest:
            with contextlib.suppress(OSError):
                _remove(entry.path)
                total -= entry.bytes
    _room[folder] = most_bytes - total
    _remove_abandoned_builds(folder)


def _remove_abandoned_builds(folder: Path) -> None:
    for scratch in folder.glob(f"{_SCRATCH_PREFIX}*"):
        with contextlib.suppress(OSError):
            if time.time() - scratch.lstat().st_mtime > _ABANDONED_SECONDS:
                shutil.rmtree(scratch)

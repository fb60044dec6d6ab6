"""The disk cache: damage, privacy, its bound, and disks that cannot be written to."""

import errno
import grp
import os
import pwd
import resource
import shutil
import signal
import tempfile
import time
import warnings
from pathlib import Path
from types import SimpleNamespace

import pytest

from dy2static.executor import ExecutorError, cache
from support.processes import Child, in_child, limited

STRANGER = 54321
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file to another user")


def name(number=0):
    return f"test-{cache.digest(str(number))}.so"


class Counting:
    def __init__(self, content="content"):
        self.builds, self.content = 0, content

    def __call__(self, folder):
        self.builds += 1
        (folder / "made").write_text(self.content)
        return folder / "made"


def plant(folder):
    """An entry with a good seal, which must never be served."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DY2STATIC_CACHE_DIR", str(folder))
        return cache.fetch(name(), Counting("planted"))


@pytest.fixture(autouse=True)
def _as_in_a_new_process(monkeypatch):
    monkeypatch.setattr(cache, "_temporary_folders", [])
    yield
    for each in cache._temporary_folders:
        shutil.rmtree(each)


# Damage


@pytest.mark.parametrize("suffix", ["", ".sha256"])
@pytest.mark.parametrize(
    "damage",
    [Path.unlink, lambda path: path.write_bytes(b"\xff"), lambda path: os.truncate(path, 3)],
    ids=["missing", "overwritten", "truncated"],
)
def test_a_damaged_entry_is_built_again(folder, suffix, damage):
    build = Counting()
    cache.fetch(name(), build)
    damage(folder / (name() + suffix))
    assert [cache.fetch(name(), build).read_text() for _ in range(2)] == ["content"] * 2
    assert build.builds == 2


def test_the_folder_can_be_deleted_at_any_time(folder):
    cache.fetch(name(), Counting())
    shutil.rmtree(folder)
    assert cache.fetch(name(), Counting()) == folder / name()


def test_a_process_killed_while_building_holds_nobody_up_and_is_tidied_after(folder):
    with pytest.raises(AssertionError, match="crashed"):
        in_child(lambda: cache.fetch(name(), lambda _: os.kill(os.getpid(), signal.SIGKILL)))
    assert Child(lambda: cache.fetch(name(), Counting()).read_text()).result(patience=20) == "content"
    (scratch,) = [path for path in folder.iterdir() if path.is_dir()]
    cache.clear()
    assert scratch.exists()  # For all that anyone knows, it is still in use.
    os.utime(scratch, (0, 0))
    cache.fetch(name(), Counting())
    assert not scratch.exists()


def test_a_suspended_builder_is_not_waited_for_without_end(folder, monkeypatch):
    monkeypatch.setattr(cache, "_PATIENCE_SECONDS", 0.05)
    stuck = Child(lambda: cache.fetch(name(), lambda _: time.sleep(600)))
    try:
        while not list(folder.glob("*build*")):
            time.sleep(0.01)
        assert cache.fetch(name(), Counting()).read_text() == "content"
    finally:
        stuck.process.kill()


# Privacy


def test_all_that_is_made_is_private_whatever_the_umask(tmp_path, monkeypatch):
    monkeypatch.setenv("DY2STATIC_CACHE_DIR", str(tmp_path / "new" / "cache"))

    def fetch():
        os.umask(0)
        return cache.fetch(name(), Counting())

    assert in_child(fetch) == tmp_path / "new" / "cache" / name()
    assert sorted(path.stat().st_mode & 0o777 for path in tmp_path.rglob("*")) == [0o600, 0o600, 0o700, 0o700]


def _open_to_a_group(path):
    if os.geteuid() != 0:
        pytest.skip("only root can choose any group")
    os.chown(path, -1, STRANGER)
    path.chmod(0o770)


EXPOSURES = [
    pytest.param(lambda path: path.chmod(0o707), id="writable"),
    pytest.param(_open_to_a_group, id="group"),
    pytest.param(lambda path: os.chown(path, STRANGER, -1), id="another's", marks=as_root),
]


@pytest.mark.parametrize("levels_above", [0, 2])
@pytest.mark.parametrize("expose", EXPOSURES)
@pytest.mark.parametrize("through_a_link", [False, True])
def test_a_folder_that_another_user_could_change_is_not_used(tmp_path, folder, expose, levels_above, through_a_link):
    real = tmp_path / "a" / "b" / "c"
    exposed = plant(real).parents[levels_above]
    expose(exposed)
    folder.symlink_to(real)
    os.environ["DY2STATIC_CACHE_DIR"] = str(folder if through_a_link else real)
    before = sorted(real.iterdir())
    with pytest.warns(UserWarning, match="other user") as caught:
        assert [cache.fetch(name(number), Counting()).read_text() for number in (0, 1)] == ["content"] * 2
    assert len(caught) == 1
    assert str(exposed) in cache.obstacle()
    assert sorted(real.iterdir()) == before


def test_a_sticky_folder_may_be_above_the_cache_but_not_be_it(tmp_path, folder):
    tmp_path.chmod(0o1777)
    assert plant(folder).parent == folder and cache.obstacle() is None
    folder.chmod(0o1777)
    with pytest.warns(UserWarning, match="other users can write"):
        assert cache.fetch(name(), Counting()).read_text() == "content"


@as_root
@pytest.mark.parametrize(("members", "is_used"), [([], True), (["me"], True), (["me", "you"], False)])
def test_a_group_of_the_user_alone_may_write(folder, monkeypatch, members, is_used):
    plant(folder)
    _open_to_a_group(folder)
    monkeypatch.setattr(pwd, "getpwuid", lambda _: SimpleNamespace(pw_name="me"))
    monkeypatch.setattr(grp, "getgrgid", lambda _: SimpleNamespace(gr_name="me", gr_mem=members))
    assert (cache.obstacle() is None) == is_used


def _replace_with_a_link(path):
    path.symlink_to(path.rename(path.with_name("elsewhere")))


@pytest.mark.parametrize("suffix", ["", ".sha256"])
@pytest.mark.parametrize("expose", [*EXPOSURES, _replace_with_a_link])
def test_an_entry_that_another_user_could_have_written_is_built_again(folder, expose, suffix):
    expose(Path(f"{plant(folder)}{suffix}"))
    assert cache.fetch(name(), Counting()) == folder / name()
    assert cache.fetch(name(), None).read_text() == "content"


def test_one_entry_cannot_pass_for_another(folder):
    plant(folder)
    for suffix in ("", ".sha256"):
        (folder / (name() + suffix)).rename(folder / (name(1) + suffix))
    assert cache.fetch(name(1), Counting()).read_text() == "content"


# The bound


def test_the_least_recently_used_entries_make_room(folder, monkeypatch):
    monkeypatch.setenv("DY2STATIC_CACHE_MB", "0.1")
    build, clock = Counting("x" * 2000), iter(range(10**6))

    for number in range(1, 150):
        cache.fetch(name(number), build)
        os.utime(folder / f"{name(number)}.sha256", (0, next(clock)))  # Files' own times are too coarse.
        cache.fetch(name(1), build)
        assert sum(path.stat().st_size for path in folder.iterdir()) <= 0.1 * 2**20
    kept = [number for number in range(1, 150) if (folder / name(number)).exists()]
    assert build.builds == 149
    assert len(kept) > 45 and kept == [1, *range(151 - len(kept), 150)]
    assert cache.usage() == (folder, len(kept), len(kept) * 2064, int(0.1 * 2**20))


def test_an_entry_larger_than_the_bound_is_still_served(folder, monkeypatch):
    monkeypatch.setenv("DY2STATIC_CACHE_MB", "0")
    assert [cache.fetch(name(number), Counting()).read_text() for number in range(3)] == ["content"] * 3
    assert cache.usage().entries == 1


@pytest.mark.parametrize("text", ["lots", "-1", "1GB", "nan", "inf"])
def test_a_bound_that_is_not_a_number_says_so(folder, monkeypatch, text):
    monkeypatch.setenv("DY2STATIC_CACHE_MB", text)
    with pytest.raises(ValueError, match="DY2STATIC_CACHE_MB must be a number of megabytes"):
        cache.fetch(name(), Counting())


def test_clearing_and_making_room_spare_the_users_files(folder, monkeypatch):
    assert cache.usage()[1:3] == cache.clear()[1:3] == (0, 0) and not folder.exists()
    for number in range(3):
        cache.fetch(name(number), Counting())
    theirs = {
        "notes.txt": "mine",
        "model.so": "mine",
        "model.so.sha256": "0" * 64,
        name(7): "named like an entry",
        name(8): "named like an entry, with a checksum from sha256sum",
        f"{name(8)}.sha256": f"{'0' * 64}  {name(8)}\n",
        "build-release/main.o": "mine",
    }
    (folder / "build-release").mkdir()
    for path, text in theirs.items():
        (folder / path).write_text(text)
    for path in folder.iterdir():
        os.utime(path, (0, 0))
    before = cache.usage()
    assert cache.clear() == before == (folder, 3, 3 * (7 + 64), 256 * 2**20)
    monkeypatch.setenv("DY2STATIC_CACHE_MB", "0")
    cache.fetch(name(), Counting())
    cache.clear()
    assert {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*.*")} == theirs


# Disks that cannot be written to


def test_a_read_only_cache_serves_what_it_has(monkeypatch):
    def as_a_user():
        if os.geteuid() == 0:  # Who can write anywhere.
            os.chown(home, STRANGER, -1)
            os.setuid(STRANGER)
        kept = cache.fetch(name(), Counting())
        kept.parent.chmod(0o500)
        with warnings.catch_warnings(action="error"):
            assert cache.fetch(name(), None) == kept
        with pytest.warns(UserWarning, match="Permission denied"):
            assert cache.fetch(name(1), Counting()).read_text() == "content"
        assert "Permission denied" in cache.obstacle()

    with tempfile.TemporaryDirectory(dir="/tmp") as home:  # Other users cannot reach pytest's folders.
        monkeypatch.setenv("DY2STATIC_CACHE_DIR", f"{home}/cache")
        monkeypatch.setenv("TMPDIR", home)
        in_child(as_a_user)


def test_a_full_disk_sends_the_build_elsewhere(folder):
    def build(scratch):
        if scratch.parent == folder:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return Counting()(scratch)

    with pytest.warns(UserWarning, match="No space left"):
        assert cache.fetch(name(), build).read_text() == "content"
    assert not list(folder.iterdir())


def test_with_no_room_anywhere_the_error_says_what_to_do(folder):
    with limited(resource.RLIMIT_FSIZE, 0), pytest.raises(ExecutorError, match="Make room, or set DY2STATIC_CACHE_DIR"):
        cache.fetch(name(), Counting())
    assert not list(folder.iterdir())
    assert cache.fetch(name(), Counting()) == folder / name()


@pytest.mark.parametrize("path", ["file", "file/cache", "loop"])
def test_a_cache_that_cannot_be_a_folder(tmp_path, monkeypatch, path):
    (tmp_path / "file").write_text("mine")
    (tmp_path / "loop").symlink_to("loop")
    monkeypatch.setenv("DY2STATIC_CACHE_DIR", str(tmp_path / path))
    with pytest.warns(UserWarning, match="is not a folder"):
        assert cache.fetch(name(), Counting()).read_text() == "content"
    assert cache.clear().entries == 0
    assert (tmp_path / "file").read_text() == "mine"

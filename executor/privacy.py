"""Whether another user could write to a file, or put a different one in its place."""

from __future__ import annotations

import os
import stat
from pathlib import Path


def has_owners() -> bool:
    """Whether files have the owners and modes that these checks read. On Windows they do not."""
    return hasattr(os, "geteuid")


def is_mine(status: os.stat_result) -> bool:
    return has_owners() and status.st_uid == os.geteuid()


def make_private_folder(path: Path) -> None:
    """Create `path` if it is missing. Raises `OSError` unless only this user can change what it holds.

    `path` has no links in it. Whoever can write to a folder above it can replace it, so those count too.
    """
    if not has_owners():
        raise PermissionError("this system does not say who can write to a folder")
    administrators = {0, os.stat(os.devnull).st_uid}  # In a user namespace, root has another number.
    for folder in (*reversed(path.parents), path):
        if not os.path.lexists(folder):
            folder.mkdir(mode=0o700, exist_ok=True)
        status, is_above = folder.lstat(), folder != path
        if not stat.S_ISDIR(status.st_mode):
            raise NotADirectoryError(f"{folder} is not a folder")
        if not is_mine(status) and not (is_above and status.st_uid in administrators):
            raise PermissionError(f"{folder} belongs to another user")
        # In a sticky folder such as /tmp, others can add names but cannot replace ours.
        if _others_can_write(folder, status) and not (is_above and status.st_mode & stat.S_ISVTX):
            raise PermissionError(f"other users can write to {folder}")


def is_private_file(path: Path) -> bool:
    """For a file in a private folder, which may not always have been one."""
    status = path.lstat()
    return stat.S_ISREG(status.st_mode) and is_mine(status) and not _others_can_write(path, status)


def _others_can_write(path: Path, status: os.stat_result) -> bool:
    if status.st_mode & stat.S_IWOTH:
        return True
    return bool(status.st_mode & stat.S_IWGRP) and (not _is_own_group(status.st_gid) or _has_access_list(path))


def _is_own_group(number: int) -> bool:
    """Many systems give each user a group of the same name, and let it write to every new folder."""
    import grp
    import pwd

    try:
        user, group = pwd.getpwuid(os.geteuid()), grp.getgrgid(number)
    except KeyError:
        return False
    # Containers put arbitrary users in group 0.
    return number != 0 and group.gr_name == user.pw_name and set(group.gr_mem) <= {user.pw_name}


def _has_access_list(path: Path) -> bool:
    """If so, the group's permissions are the most that it grants to anyone."""
    return hasattr(os, "listxattr") and "system.posix_acl_access" in os.listxattr(path)

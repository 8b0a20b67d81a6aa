"""Users as this machine knows them."""

import os
import pwd
from collections.abc import Iterator
from contextlib import contextmanager

from rota.engine.keeper import processes
from rota.engine.keeper.protocol import Account
from rota.home import user_name

_PR_SET_DUMPABLE = 4


def look_up(user: str) -> Account | None:
    try:
        entry = pwd.getpwnam(user)
    except KeyError:
        if user != user_name(os.getuid()):
            return None
        return Account(os.getuid(), os.getgid(), (), "/", "/bin/sh")  # As in many containers.
    if entry.pw_uid == 0 and user != user_name(0):  # A second name for root would get past roles.
        return None
    groups = tuple(os.getgrouplist(user, entry.pw_gid))
    return Account(entry.pw_uid, entry.pw_gid, groups, entry.pw_dir, entry.pw_shell)


@contextmanager
def acting_as(account: Account) -> Iterator[None]:
    """Only the saved ids stay ours, and a program that is started meanwhile does not get them."""
    uid, gid = os.getuid(), os.getgid()
    if account.uid == uid:
        yield
        return
    groups = os.getgroups()
    os.setgroups(account.groups)
    try:
        os.setresgid(account.gid, account.gid, gid)
        os.setresuid(account.uid, account.uid, uid)
        processes.prctl(_PR_SET_DUMPABLE, 0)  # Whatever the sysctl, /proc/self/mem stays closed.
        yield
    finally:
        os.setresuid(uid, uid, uid)
        os.setresgid(gid, gid, gid)
        os.setgroups(groups)

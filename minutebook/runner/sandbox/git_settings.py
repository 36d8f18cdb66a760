"""Flattens the user's git settings into one file, since a sandbox cannot read the originals."""

import os
import re
import subprocess
from contextlib import suppress
from pathlib import Path

_OWN_FILES = (".gitconfig", ".config/git/config")
_IDENTITY = (b"user.name", b"user.email")
_GIT_SECONDS = 10


def flattened(home: Path, folder: Path) -> bytes:
    """Return the user's global git settings, as they apply in `folder`, as one config file.

    From included files only the name and email are taken, since people keep tokens in such files.
    """
    own = [b"file:" + os.fsencode(home / name) for name in _OWN_FILES]
    fields = iter(_listed(home, folder).split(b"\0"))
    return b"".join(
        _written(setting)
        for scope, origin, setting in zip(fields, fields, fields, strict=False)
        if scope == b"global"
        and not setting.startswith((b"include.", b"includeif."))
        and (origin in own or setting.partition(b"\n")[0] in _IDENTITY)
    )


def _listed(home: Path, folder: Path) -> bytes:
    """Run `git config --list`, which runs no hooks. It times out if a config file is a FIFO."""
    with suppress(OSError, subprocess.TimeoutExpired):
        return subprocess.run(
            ["git", "config", "--list", "--null", "--show-scope", "--show-origin"],
            cwd=folder,
            env={"HOME": str(home), "PATH": os.environ.get("PATH", os.defpath)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_GIT_SECONDS,
        ).stdout
    return b""


def _written(setting: bytes) -> bytes:
    key, has_value, value = setting.partition(b"\n")
    heading, _, name = key.rpartition(b".")
    section, is_divided, subsection = heading.partition(b".")
    return b"[%s%s]\n\t%s%s\n" % (
        *(section, is_divided and b" " + _quoted(subsection)),
        *(name, has_value and b" = " + _quoted(value)),
    )


def _quoted(text: bytes) -> bytes:
    return b'"%s"' % re.sub(rb'["\\]', rb"\\\g<0>", text).replace(b"\n", rb"\n")

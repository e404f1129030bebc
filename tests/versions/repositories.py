"""Small git repositories, and a snapshot of everything in one."""

import os
import subprocess
from pathlib import Path

_IDENTITY = ("-c", "user.name=A", "-c", "user.email=a@example.com")


def git(folder, *arguments):
    environment = os.environ | {"GIT_OPTIONAL_LOCKS": "0"}
    words = ["git", *_IDENTITY, *map(str, arguments)]
    ended = subprocess.run(words, cwd=folder, env=environment, check=True, capture_output=True)
    return ended.stdout


def write(folder, files):
    for name, content in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)


def committed(folder, files):
    folder.mkdir(exist_ok=True)
    git(folder, "init", "-q")
    write(folder, files)
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "first")
    return folder


def everything_in(folder):
    """Each file's bytes, mode and time, with those of the index, the stash and the objects."""
    files = (path for path in folder.rglob("*") if path.is_file())
    found = {p: (p.read_bytes(), p.stat().st_mode, p.stat().st_mtime_ns) for p in files}
    return found, git(folder, "status", "--porcelain", "--ignored"), git(folder, "stash", "list")

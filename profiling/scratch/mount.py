"""Covers every writable file system with an overlay, and then runs a command in that view.

    python -I -S mount.py LAYER COMMAND...

The mounts belong to a mount namespace of the command's own, so they vanish with it.
"""

import ctypes
import json
import os
import re
import stat
import sys
from collections.abc import Callable

_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_READ_ONLY, _REMOUNT, _BIND, _MOVE, _RECURSIVE, _SLAVE = 1, 32, 4096, 8192, 16384, 1 << 19
_LOCKED_FLAGS = os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC
_WITHOUT_FILES = {"proc", "sysfs", "devtmpfs", "devpts", "mqueue", "hugetlbfs", "cgroup", "cgroup2"}
_WITHOUT_FILES |= {"nsfs", "rpc_pipefs", "binfmt_misc", "bpf", "tracefs", "debugfs"}

_libc = ctypes.CDLL(None, use_errno=True)


def _check(result: int, doing: str) -> None:
    if result:
        number = ctypes.get_errno()
        raise OSError(number, f"cannot {doing}: {os.strerror(number)}")


def _mount(source: str, target: str, flags: int, kind: str = "", options: str = "") -> None:
    source_name, target_name, kind_name, data = map(os.fsencode, (source, target, kind, options))
    result = _libc.mount(source_name, target_name, kind_name, ctypes.c_ulong(flags), data)
    _check(result, f"mount {source}")


def _leave_the_shared_mounts(as_user: bool) -> None:
    user, group = os.geteuid(), os.getegid()
    _check(_libc.unshare(_CLONE_NEWNS | (_CLONE_NEWUSER if as_user else 0)), "create a namespace")
    if as_user:
        maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
        for name, text in maps.items():
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
    _mount("/", "/", _RECURSIVE | _SLAVE)


def _mounted_kinds() -> dict[str, str]:
    """The kind of file system at each mount point."""
    kinds = {}
    with open("/proc/self/mountinfo", "rb") as lines:
        for line in lines:
            fields = line.split()
            path = re.sub(rb"\\(\d{3})", lambda code: bytes([int(code[1], 8)]), fields[4])
            kinds[os.fsdecode(path)] = fields[fields.index(b"-") + 1].decode()
    return kinds


def _is_below(path: str, folder: str) -> bool:
    return path != folder and path.startswith(folder.rstrip("/") + "/")


def _unless_gone(show: Callable[[str], None], path: str) -> None:
    """Other programs' sockets and temporary folders come and go while the view is put together."""
    try:
        show(path)
    except OSError:
        if os.path.lexists(path):
            raise


class _View:
    """The file system as the command will see it, put together in the layer's folder `view`."""

    def __init__(self, layer: str, kept: list[str], as_user: bool) -> None:
        self._layer, self._kept, self._as_user = layer, kept, as_user
        self._mounts = _mounted_kinds()
        self.root = f"{layer}/view"
        self.covered: list[str] = []
        """The folders under an overlay. The writes to number N go to the layer's `upper/N`."""

    def cover(self, path: str) -> None:
        """Shows `path`, and all that is mounted below it."""
        kind = self._mounts.get(path)
        inner = [each for each in self._mounts if _is_below(each, path)]
        if kind == "autofs":
            raise OSError(0, f"cannot cover {path}, which is mounted on demand")
        if path in self._kept or kind in _WITHOUT_FILES:
            self.share(path)
        elif not os.path.isdir(path):
            self._show_file(path)
        elif inner and self._as_user:
            self._rebuild(path)
        else:
            self._overlay(path)
            for each in inner:
                is_outermost = not any(_is_below(each, other) for other in inner)
                if is_outermost and os.path.lexists(each):
                    _unless_gone(self.cover, each)

    def share(self, path: str) -> None:
        _mount(path, self.root + path, _BIND | _RECURSIVE)

    def let_through(self, path: str) -> None:
        """Shares a path that has been covered."""
        if os.path.exists(path) and not os.path.samefile(path, self.root + path):
            self.share(path)

    def _show_file(self, path: str) -> None:
        self.share(path)
        shown = self.root + path
        if stat.S_ISREG(os.stat(shown).st_mode):
            flags = os.statvfs(shown).f_flag & _LOCKED_FLAGS
            _mount(path, shown, _REMOUNT | _BIND | _READ_ONLY | flags)

    def _overlay(self, path: str) -> None:
        if os.statvfs(path).f_flag & os.ST_RDONLY:
            _mount(path, self.root + path, _BIND)
            return
        upper, work = (f"{self._layer}/{name}/{len(self.covered)}" for name in ("upper", "work"))
        self.covered.append(path)
        os.makedirs(upper)
        os.makedirs(work)
        self._copy_attributes(path, upper)
        # An option cannot hold every character that a path can, so each folder is named by an fd.
        lower_fd, upper_fd, work_fd = (os.open(each, os.O_PATH) for each in (path, upper, work))
        folders = {"lowerdir": lower_fd, "upperdir": upper_fd, "workdir": work_fd}
        options = [f"{name}=/proc/self/fd/{number}" for name, number in folders.items()]
        # With the last two, renaming a folder works, and renaming a file copies no data.
        options += ["userxattr"] if self._as_user else ["redirect_dir=on", "metacopy=on"]
        # Without this, unmounting would first write all of that disk's pending data out.
        options.append("volatile")
        _mount(path, self.root + path, 0, "overlay", ",".join(options))

    def _copy_attributes(self, original: str, copy: str) -> None:
        status = os.stat(original)
        if not self._as_user:
            os.chown(copy, status.st_uid, status.st_gid)
        os.chmod(copy, stat.S_IMODE(status.st_mode))

    def _rebuild(self, path: str) -> None:
        """In a user namespace, no overlay may cover a mount point. So each entry gets its own."""
        for entry in os.scandir(path):
            _unless_gone(self._rebuild_entry, entry.path)

    def _rebuild_entry(self, path: str) -> None:
        shown = self.root + path
        if os.path.islink(path):
            os.symlink(os.readlink(path), shown)
        elif os.path.isdir(path):
            os.mkdir(shown)
            if os.access(path, os.X_OK):
                self.cover(path)
        else:
            open(shown, "x").close()
            self.cover(path)


def _enter(layer: str) -> None:
    with open(f"{layer}/settings.json") as file:
        settings = json.load(file)
    directory = os.getcwd()
    _leave_the_shared_mounts(settings["as_user"])
    view = _View(layer, settings["kept"], settings["as_user"])
    os.mkdir(view.root)
    if settings["as_user"]:
        _mount(view.root, view.root, _BIND)
    view.cover("/")
    # Through an overlay, a socket or a pipe would not reach whoever is at its other end.
    for path in (*settings["kept"], *settings["channels"]):
        _unless_gone(view.let_through, path)
    with open(f"{layer}/covered.json", "w") as file:
        json.dump(view.covered, file)
    os.chdir(view.root)
    _mount(".", "/", _MOVE)
    os.chroot(".")
    os.chdir(directory)


if __name__ == "__main__":
    try:
        _enter(sys.argv[1])
    except OSError as error:
        sys.exit(f"compiletui: no scratch layer: {error.strerror} {error.filename or ''}".strip())
    os.execv(sys.argv[2], sys.argv[2:])

"""Runs random file operations, and prints all that can be seen of each.

    python operations.py TOP NATIVE_PROGRAM STEPS [keep-folders]

Each folder in TOP is a tree, whose name is its seed.
"""

import mmap
import os
import random
import shutil
import stat
import subprocess
import sys
from pathlib import Path

NAMES = ("a", "b", "c", "d e")
SHELL = (
    'echo "$2" > "$1"',
    'echo "$2" >> "$1"',
    'cat "$1"',
    'mv -T "$1" "$2"',
    'cp -p "$1" "$2"',
    'rm -r "$1"',
    'mkdir -p "$1"',
    'touch "$1"',
    'sed -i s/a/A/ "$1"',
    'chmod -R g+w "$1"',
    'ls -AF "$1"',
    'find "$1" -printf "%p %y\\n" | sort',
    'cd -P "$1" && echo x > a && pwd -P',
    'env -i /bin/sh -c \'echo bare > "$0"\' "$1"',
    'printf "#!/bin/sh\\necho ran \\$0" > "$1" && chmod +x "$1" && "$1"',
)
NATIVE = ("append", "read", "replace", "remove", "glob", "spawn")
NATIVE += ("bare-write", "bare-rename", "bare-unlink", "bare-chmod")


def plant(top, seed):
    """Makes the tree that this seed's operations start from."""
    chance = random.Random(seed)

    def fill(folder, depth):
        folder.mkdir(parents=True)
        for name in NAMES:
            kind = chance.random()
            if kind < (0.7, 0.4, 0)[depth]:
                fill(folder / name, depth + 1)
            elif kind < 0.75:
                (folder / name).write_text(f"a file of {chance.random()}")
            elif kind < 0.9:
                # Moving a link must not take it out of the tree, so none has `..` in it.
                target = chance.choice(NAMES)
                (folder / name).symlink_to(chance.choice((target, top / str(seed) / target)))

    fill(top / str(seed), 0)


def snapshot(folder):
    """Every name, mode and byte."""
    found = []
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        status, path = entry.stat(follow_symlinks=False), Path(entry)
        found.append((entry.name, oct(status.st_mode)))
        if entry.is_symlink():
            found.append(str(path.readlink()))
        elif entry.is_dir():
            found.append(attempt(snapshot, path))
        else:
            found.append(attempt(path.read_bytes))
    return found


def attempt(function, *arguments):
    try:
        return function(*arguments)
    except (OSError, RuntimeError, ValueError) as error:
        return type(error).__name__, getattr(error, "errno", None)


def write(path, mode, text):
    with Path(path).open(mode) as file:
        return file.write(text)


def write_mapped(path):
    with Path(path).open("r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        memory[0] = ord("M")


def through_descriptor(path, use):
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return use(descriptor)
    finally:
        os.close(descriptor)


def add_and_list(folder):
    os.close(os.open("b", os.O_WRONLY | os.O_CREAT, dir_fd=folder))
    return sorted(os.listdir(folder))


def rename_from_inside(path, other):
    home, path, other = Path.cwd(), Path(path).resolve(), Path(other).absolute()
    os.chdir(path)
    try:
        path.rename(other)
        return str(Path.cwd()), attempt(write, "c", "a", "inside"), sorted(os.listdir())
    finally:
        os.chdir(home)


def set_time(path):
    os.utime(path, (1000, 2000))
    return os.stat(path).st_mtime


def stays_itself(path, change):
    before = os.lstat(path)
    change()
    return os.path.samestat(before, os.lstat(path))


def described(status):
    return status.st_mode, 0 if stat.S_ISDIR(status.st_mode) else status.st_size


def output_of(*command):
    ended = subprocess.run(command, capture_output=True)
    return ended.returncode, ended.stdout


def one_operation(chance, tree, native, keeps_folders):
    def some_path():
        path = "/".join(chance.choices(NAMES, k=chance.choice((1, 2, 2, 2, 3, 3))))
        if os.path.isdir(path) and chance.random() < 0.2:
            path += chance.choice(("/", "/.", "//a"))
        # Only a path whose folder is a real one may go up, so that it stays in the tree.
        if chance.random() < 0.1 and os.path.isdir("a") and not os.path.islink("a"):
            path = f"a/../{path}"
        return chance.choice(("./", "./", f"{tree}/")) + path

    path, other, text = some_path(), some_path(), f"a{chance.randrange(1000)}"
    mode = chance.choice((0o700, 0o755, 0o744, 0o444 if os.path.isfile(path) else 0o711))
    python = {
        "write": lambda: write(path, chance.choice(("w", "a", "x", "r+")), text),
        "read": lambda: Path(path).read_bytes(),
        "stat": lambda: (described(os.lstat(path)), described(os.stat(path))),
        "access": lambda: [os.access(path, mode) for mode in (os.R_OK, os.W_OK, os.X_OK)],
        "list": lambda: sorted((e.name, e.is_dir(), e.is_symlink()) for e in os.scandir(path)),
        "mkdir": lambda: os.mkdir(path),
        "rmdir": lambda: os.rmdir(path),
        "unlink": lambda: os.unlink(path),
        "rmtree": lambda: shutil.rmtree(path),
        "rename": lambda: os.rename(path, other),
        "rename from inside": lambda: rename_from_inside(path, other),
        "link": lambda: stays_itself(path, lambda: os.link(path, other)) or os.path.islink(path),
        "same": lambda: os.path.samefile(path, other),
        "symlink": lambda: os.symlink(chance.choice(NAMES), path),
        "realpath": lambda: os.path.realpath(path),
        "chmod": lambda: os.chmod(path, mode),
        "fchmod": lambda: through_descriptor(path, lambda fd: os.fchmod(fd, mode)),
        "reopen": lambda: through_descriptor(path, lambda fd: write(f"/dev/fd/{fd}", "a", text)),
        "dir_fd": lambda: through_descriptor(path, add_and_list),
        "truncate": lambda: os.truncate(path, chance.choice((0, 3))),
        "utime": lambda: set_time(path),
        "mmap": lambda: write_mapped(path),
    }
    name = chance.choice([*python, *python, "rename", "write", *SHELL, *NATIVE])
    if keeps_folders and ("rename" in name or name.startswith("mv")) and os.path.isdir(path):
        return None
    second = other if "rename" in name or name[:2] in ("mv", "cp") else text
    if name in python and not (name in NATIVE and chance.random() < 0.3):
        result = attempt(python[name])
    elif name in SHELL:
        result = output_of("sh", "-c", name, "sh", path, second)
    else:
        result = output_of(native, name, path, second)
    return name, path, other, result


def main(top, native, steps, keeps_folders=False):
    for tree in sorted(Path(top).iterdir()):
        os.chdir(tree)
        chance = random.Random(tree.name)
        for _ in range(int(steps)):
            print(tree.name, one_operation(chance, tree, native, keeps_folders))
        print(tree.name, snapshot(tree))


if __name__ == "__main__":
    main(*sys.argv[1:])

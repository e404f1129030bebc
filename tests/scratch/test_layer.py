"""What each kind of layer holds back, and what it lets through."""

import os
import socket
import sqlite3
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from compiletui.errors import UsageError
from compiletui.folders import cache_folder
from compiletui.profiling.candidate import FileEdit
from compiletui.profiling.records.scratch import Discarded, LayerKind
from compiletui.profiling.scratch import choosing, kept, library
from compiletui.profiling.scratch.layer import ScratchLayer
from tests.scratch.conditions import in_a_container, on_layer, require


@pytest.fixture(autouse=True)
def folder(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COMPILETUI_SCRATCH", str(tmp_path_factory.mktemp("layers")))
    Path("ckpt").write_text("good")
    yield tmp_path
    assert Path("ckpt").read_text() == "good"


@pytest.fixture(params=LayerKind)
def kind(request):
    require(request.param)
    return request.param


def printed(layer, *command, shared=()):
    words, variables = layer.wrap([*map(str, command)], os.environ, shared)
    ended = subprocess.run(words, env=variables, capture_output=True, text=True, timeout=200)
    assert ended.returncode == 0, ended.stderr
    return ended.stdout


def python(kind, code, **more):
    with ScratchLayer(kind, cache_folder()) as layer:
        return printed(layer, sys.executable, "-c", textwrap.dedent(code), **more)


def test_a_layer_starts_with_the_files_that_it_is_given(kind, folder):
    Path("train.sh").write_text("#!/bin/sh\necho old")
    Path("train.sh").chmod(0o755)
    given = [
        FileEdit(Path("train.sh"), b"#!/bin/sh\ncat new/part.py; ls"),
        FileEdit(folder / "new" / "part.py", b"patched\n"),
        FileEdit(Path("ckpt"), None),
    ]
    with ScratchLayer(kind, cache_folder(), given) as layer:
        assert printed(layer, "./train.sh").split() == ["patched", "new", "train.sh"]
        assert layer.discarded() == Discarded()
    assert sorted(os.listdir()) == ["ckpt", "train.sh"]
    assert not layer.path.exists()


def test_it_says_what_it_throws_away(kind):
    for name in ("old", "moved"):
        Path(name).write_text(name)
    script = "echo bad > ckpt; mkdir out; echo a longer one > out/new; rm old; mv moved elsewhere"
    with ScratchLayer(kind, cache_folder()) as layer:
        printed(layer, "sh", "-c", script)
        discarded = layer.discarded()
    assert {"out/new", "ckpt"} <= set(discarded.written_names) <= {"out/new", "ckpt", "elsewhere"}
    assert discarded.removed_names == ("moved", "old")
    assert "deleted or renamed moved, old; all of that" in discarded.notices[0].message


def test_a_large_file_that_is_rewritten_is_not_copied_first(kind):
    with Path("large").open("wb") as file:
        file.truncate(2**40)  # A copy of its zeros would not fit on any test machine.
    code = "import os; open('large', 'w').write('new'); print(os.path.getsize('large'))"
    assert python(kind, code) == "3\n"
    assert Path("large").stat().st_size == 2**40


def test_the_temporary_folder_and_far_away_folders_are_covered(kind, tmp_path_factory):
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    Path("link").symlink_to(elsewhere)
    code = """
        import tempfile
        open('link/new', 'w').close()
        print(tempfile.mkstemp()[1])
    """
    assert not Path(python(kind, code).strip()).exists()
    assert list(elsewhere.iterdir()) == []


def test_sockets_pipes_devices_and_shared_memory_reach_the_outside(kind):
    os.mkfifo("pipe")
    pipe = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    memory = Path(f"/dev/shm/compiletui-test-{os.getpid()}")
    code = f"""
        import multiprocessing, os, socket
        with socket.socket(socket.AF_UNIX) as client:
            client.connect('server')
            client.send(b'socket')
        open('pipe', 'w').write('pipe')
        open('/dev/null', 'w').write('nothing')
        open('{memory}', 'w').write('memory')
        with multiprocessing.Manager() as manager, multiprocessing.Lock():
            print(manager.list([1]), os.isatty(os.openpty()[1]), file=open('/dev/stdout', 'w'))
    """
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(Path("server").absolute()))
        server.listen()
        assert python(kind, code) == "[1] True\n"
        assert server.accept()[0].recv(10) == b"socket"
    assert (os.read(pipe, 10), memory.read_text()) == (b"pipe", "memory")
    os.close(pipe)
    memory.unlink()


VANISHING = """
import os, runpy, sys
sys.argv = sys.argv[1:]
exists = os.path.exists
def exists_for_the_last_time(path):
    found = exists(path)
    if path.endswith("/vanishing"):
        os.unlink(path)
    return found
os.path.exists = exists_for_the_last_time
runpy.run_path(sys.argv[0], run_name="__main__")
"""


@pytest.mark.parametrize("overlay", [LayerKind.OVERLAY, LayerKind.USER_OVERLAY])
def test_another_programs_pipe_may_vanish_while_the_layer_is_made(overlay):
    require(overlay)
    os.mkfifo("vanishing")
    with ScratchLayer(overlay, cache_folder()) as layer:
        words, variables = layer.wrap(["cat", "ckpt"], os.environ)
        words[3:3] = ["-c", VANISHING]
        ended = subprocess.run(words, env=variables, capture_output=True, text=True)
    assert (ended.stdout, os.listdir()) == ("good", ["ckpt"]), ended.stderr


def test_a_database_and_processes_that_write_at_once(kind):
    with sqlite3.connect("log.db") as database:
        database.execute("create table steps (n)")
    Path("parts").mkdir()
    Path("parts/latest").write_text("old")
    code = """
        import multiprocessing, os, sqlite3
        def work(rank):
            for step in range(50):
                os.makedirs(f'parts/{step}', exist_ok=True)
                open(f'parts/{step}/{rank}', 'w').write('new')
                os.replace(f'parts/{step}/{rank}', 'parts/latest')
                assert open('parts/latest').read() == 'new'
                open('ckpt', 'a').write('x')
            with sqlite3.connect('log.db', timeout=100) as database:
                database.execute('insert into steps values (1)')
        multiprocessing.get_context('fork').Pool(4).map(work, range(4))
        rows = sqlite3.connect('log.db').execute('select * from steps').fetchall()
        print(len(rows), len(os.listdir('parts')), os.path.getsize('ckpt'))
    """
    assert python(kind, code) == "4 51 204\n"
    assert database.execute("select * from steps").fetchall() == []


def test_a_library_that_was_built_on_the_layer_loads(kind):
    code = """
        import ctypes, signal, subprocess
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        open('new.c', 'w').write('int answer(void) { return 42; }')
        subprocess.run('cc -shared -fPIC new.c -o new.so', shell=True, check=True)
        print(ctypes.CDLL('./new.so').answer())
    """
    assert python(kind, code) == "42\n"


def test_downloads_are_kept_and_checkpoints_in_the_same_cache_are_not(kind, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    shared = kept.caches({"HOME": str(home), "TRITON_CACHE_DIR": "."}, Path.cwd())
    code = f"""
        for path in ('{home}/.cache/huggingface/hub/model', '{home}/.cache/ckpt', 'ckpt'):
            open(path, 'w').write('new')
    """
    python(kind, code, shared=shared)
    assert [path.name for path in home.rglob("*") if path.is_file()] == ["model"]


def test_other_preloaded_libraries_start_on_the_layer(monkeypatch):
    """Nsight Compute's open their pipes in a constructor, in the very first process too."""
    body = 'FILE *f = fopen("./folder/../ckpt", "a"); if (!f) _Exit(1); fputs("+", f); fclose(f);'
    headers = "#include <stdio.h>\n#include <stdlib.h>"
    Path("folder").mkdir()
    Path("other.c").write_text(f"{headers}\n__attribute__((constructor)) void start() {{ {body} }}")
    subprocess.run(["cc", "-shared", "-fPIC", "other.c", "-o", "other.so"], check=True)
    with ScratchLayer(LayerKind.LIBRARY, cache_folder()) as layer:
        library.built(cache_folder())
        monkeypatch.setenv("LD_PRELOAD", str(Path("other.so").absolute()))
        assert printed(layer, "cat", "ckpt") == "good++"


def test_a_statically_linked_program_cannot_write_past_the_library(native):
    static = native.with_name("static")
    with ScratchLayer(LayerKind.LIBRARY, cache_folder()) as layer:
        script = f"for each in append bare-write bare-unlink bare-chmod; do {static} $each ckpt x"
        assert printed(layer, "sh", "-c", f"{script}; echo $?; done").split() == ["159"] * 4
        assert layer.discarded().static_programs == ("static",)


def test_where_nothing_can_protect_the_files_nothing_starts(native, tmp_path_factory):
    command = [*in_a_container(), *on_layer("chosen"), native.with_name("static")]
    ended = subprocess.run([*command, "append", "ckpt", "x"], capture_output=True, text=True)
    assert "no scratch layer can protect your files here" in ended.stderr
    assert "overlay: cannot create a namespace" in ended.stderr
    assert "static is statically linked" in ended.stderr
    assert "--in-place" in ended.stderr
    broken = {"CC": "false", "COMPILETUI_CACHE": str(tmp_path_factory.mktemp("cache"))}
    command[-1:] = ["sh", "-c", "echo bad > ckpt"]
    ended = subprocess.run(command, capture_output=True, text=True, env=os.environ | broken)
    assert "false could not build it" in ended.stderr


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("srun python train.py", "srun does its work on another machine"),
        ("env A=1 nice -n 5 /usr/bin/docker run image", "docker does its work in a container"),
        ("torchrun --nnodes=2 train.py", "several nodes"),
        ("torchrun --nnodes 1:4 train.py", "several nodes"),
        ("accelerate launch --num_machines 2 train.py", "several nodes"),
        ("mpirun --hostfile hosts python train.py", "several nodes"),
    ],
)
def test_a_command_that_would_escape_is_refused(command, cause):
    with pytest.raises(UsageError, match=f"{cause}.*--in-place"):
        choosing.choose(command.split(), Path.cwd(), cache_folder())


def test_words_that_only_look_like_an_escape_are_not_refused():
    for command in ("torchrun --nnodes 1 train.py --name docker", "python gnn.py --num_nodes 500"):
        assert choosing.choose(command.split(), Path.cwd(), cache_folder()) in LayerKind


def test_a_script_cannot_start_such_a_program_either(kind, folder, monkeypatch):
    Path("srun").write_text("#!/bin/sh\necho submitted")
    Path("srun").chmod(0o755)
    monkeypatch.setenv("PATH", str(folder), prepend=":")
    with ScratchLayer(kind, cache_folder()) as layer:
        answer = printed(layer, "sh", "-c", "srun train.py 2>&1; echo $?")
    assert answer.startswith("compiletui: error: srun does its work on another machine")
    assert answer.endswith("126\n")


def test_the_library_builds_without_a_warning(tmp_path):
    checks = ["-Wall", "-Wextra", "-Werror", "-Wno-unused-parameter", "-Wno-format-truncation"]
    sources = library.SOURCES.glob("*.c")
    command = ["cc", *library.FLAGS, *checks, "-fsyntax-only", *sources]
    assert subprocess.run(command, capture_output=True, text=True).stderr == ""

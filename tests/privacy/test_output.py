"""Output is saved once, under the cap, with both of its ends and none of its secrets."""

import itertools
import subprocess
import sys
import time

import pytest

from compiletui.profiling.masking import text
from compiletui.profiling.output import saved
from compiletui.profiling.output.copier import OutputCopier
from compiletui.profiling.output.saved import CAP_BYTES, KEPT_BYTES, OutputFollower, OutputSpan

SECRET = "MadeUp-0123456789"


def copy(code, path, meanwhile=lambda: time.sleep(0.01)):
    """Saves what the Python `code` prints."""
    code = f"import os, sys, time; write = sys.stdout.write\n{code}"
    with subprocess.Popen([sys.executable, "-u", "-c", code], stdout=subprocess.PIPE) as process:
        copier = OutputCopier(process.stdout.fileno(), path)
        while process.poll() is None:
            meanwhile()
        copier.finish()
    return path.read_bytes()


def numbered(count):
    return "".join(f"{n:09}{'.' * 990}\n" for n in range(count))


def test_output_under_the_cap_is_whole(tmp_path):
    data = copy("for n in range(2000): print(f'{n:09}' + '.' * 990)", tmp_path / "out")
    assert data.decode() == numbered(2000)


@pytest.mark.parametrize("pause_s", [0, 0.02], ids=["at once", "bit by bit"])
def test_longer_output_keeps_both_ends_and_counts_the_rest(tmp_path, pause_s):
    code = f"""for n in range(10000):
        print(f'{{n:09}}' + '.' * 990)
        if n % 400 == 0: time.sleep({pause_s})"""
    follower, followed = OutputFollower(tmp_path / "out"), []
    data = copy(code, tmp_path / "out", lambda: followed.append(follower.read_new()))
    whole = numbered(10000).encode()
    assert len(data) <= CAP_BYTES
    assert data.startswith(whole[: KEPT_BYTES - 1000])
    assert data.endswith(whole[-KEPT_BYTES:])
    assert saved.printed_size(data) == len(whole)
    live = "".join([*followed, follower.read_new()])
    numbers = [int(line[:9]) for line in live.splitlines() if not line.startswith("[compiletui")]
    assert numbers == sorted(set(numbers))
    assert (numbers[0], numbers[-1]) == (0, 9999)


def test_output_that_is_costly_to_save_is_saved_less_often(tmp_path, monkeypatch):
    # By this clock each save takes a second of the CPU.
    monkeypatch.setattr(time, "thread_time", itertools.count().__next__)
    saves = []
    monkeypatch.setattr(text, "masked_bytes", lambda data: saves.append(data) or data)
    code = "for _ in range(8): os.write(1, b'line\\n'); time.sleep(0.1)"
    assert copy(code, tmp_path / "log", lambda: time.sleep(0.05)) == b"line\n" * 8
    assert len(saves) <= 2


def test_each_launch_keeps_its_own_ends(tmp_path):
    path, flood = tmp_path / "out", "for _ in range(9): print('x' * 10**6)"
    first = saved.printed_size(copy(f"print('one')\n{flood}\nprint(1)", path))
    copy(f"print('two')\n{flood}\nprint(2)", path)
    one, two = saved.read(path, OutputSpan(0, first)), saved.read(path, OutputSpan(first))
    assert (one[:4], one[-2:], two[:4], two[-2:]) == ("one\n", "1\n", "two\n", "2\n")


@pytest.mark.parametrize(
    "code",
    [
        "for c in os.environ['MY_TOKEN']: write(c); time.sleep(0.015)",
        "for _ in range(40): write((os.environ['MY_TOKEN'] + ' ') * 10007); time.sleep(0.01)",
        "write((os.environ['MY_TOKEN'] + ' ') * 1000003)",
    ],
    ids=["letter by letter", "in an endless line", "across the gap"],
)
def test_a_secret_is_masked_however_it_is_split(tmp_path, monkeypatch, code):
    monkeypatch.setenv("MY_TOKEN", SECRET)
    lines = copy(code, tmp_path / "out").decode().replace("[compiletui", "\n[").splitlines()
    assert set("".join(line for line in lines if not line.startswith("["))) - {" "} == {"*"}


def test_an_earlier_releases_huge_log_shows_both_ends(tmp_path):
    (tmp_path / "log.txt").write_text(numbered(5000))
    shown = saved.read(tmp_path / "log.txt")
    assert shown.startswith("000000000")
    assert shown.endswith(numbered(5000)[-2000:])
    assert len(shown) < CAP_BYTES

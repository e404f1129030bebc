"""The real program on a real pseudo-terminal."""

import fcntl
import os
import pty
import re
import select
import signal
import struct
import subprocess
import sys
import termios
from pathlib import Path

import pytest

from compiletui.profiling.runs import recording, store
from tests.support import until
from tests.tui.driving import PATIENCE_S

TRACE = Path(__file__).parents[1] / "trace" / "data" / "h200" / "resnet18.inductor.json.gz"
COMPILETUI = [sys.executable, "-c", "from compiletui.cli.app import main; main()"]
RESTORED = (b"\x1b[?1049l", b"\x1b[?25h", b"\x1b[?1000l")


class Terminal:
    def __init__(self, command, environment):
        self.ours, self.theirs = pty.openpty()
        fcntl.ioctl(self.theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
        self.modes = termios.tcgetattr(self.theirs)
        self.output = b""
        inherited = {
            k: v for k, v in os.environ.items() if k not in ("COLUMNS", "LINES", "COLORTERM")
        }
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self.theirs)
        self.process = subprocess.Popen(command, env=inherited | environment, **streams)

    def read_until(self, wanted):
        """Returns what arrived meanwhile."""
        start = len(self.output)
        while wanted not in self.output[start:]:
            assert select.select([self.ours], [], [], PATIENCE_S)[0], self.output[-2000:]
            self.output += os.read(self.ours, 1 << 16)
        return self.output[start:]

    def send(self, keys):
        os.write(self.ours, keys)

    def finish(self):
        while self.process.poll() is None or select.select([self.ours], [], [], 0)[0]:
            if select.select([self.ours], [], [], 0.02)[0]:
                self.output += os.read(self.ours, 1 << 16)
        return self.process.returncode


@pytest.fixture
def start():
    started = []

    def start(*arguments, command=COMPILETUI, **environment):
        started.append(Terminal([*command, *map(str, arguments)], environment))
        return started[-1]

    yield start
    for terminal in started:
        terminal.process.kill()
        terminal.process.wait()


@pytest.mark.parametrize(("how", "code"), [(b"q", 0), (b"\x03", 0), (signal.SIGTERM, 143)])
def test_the_terminal_is_restored(start, how, code):
    terminal = start("demo")
    terminal.read_until(b"quit")
    terminal.send(how) if isinstance(how, bytes) else terminal.process.send_signal(how)
    assert terminal.finish() == code
    assert all(sequence in terminal.output for sequence in RESTORED)
    assert termios.tcgetattr(terminal.theirs) == terminal.modes


def test_a_crash_restores_the_terminal_and_is_not_a_success(start):
    crash = "from compiletui.tui.app import Compiletui; Compiletui.press = lambda *_: 1 / 0"
    terminal = start("demo", command=[*COMPILETUI[:2], f"{crash}; {COMPILETUI[2]}"])
    terminal.read_until(b"quit")
    terminal.send(b"j")
    assert terminal.finish() == 1
    assert b"ZeroDivisionError" in terminal.output.rpartition(RESTORED[0])[2]
    assert termios.tcgetattr(terminal.theirs) == terminal.modes


def test_it_ends_when_the_line_drops(start):
    terminal = start("demo")
    terminal.read_until(b"quit")
    os.close(terminal.ours)
    terminal.process.send_signal(signal.SIGHUP)
    assert terminal.process.wait(PATIENCE_S) == 128 + signal.SIGHUP


@pytest.mark.parametrize(("number", "goes_on"), [(signal.SIGTERM, False), (signal.SIGHUP, True)])
def test_sigterm_cancels_a_run_that_it_started_and_a_hang_up_does_not(start, number, goes_on):
    command = ("sh", "-c", 'sleep "${SECONDS_TO_SLEEP:-0}"')
    first = recording.start(recording.RecordRequest(command))
    until(lambda: not first.live)
    terminal = start("open", SECONDS_TO_SLEEP="600")
    # A key that is typed before the run's page has opened is held for only a moment.
    terminal.read_until(b"failed")
    terminal.send(b"r")
    terminal.read_until(b"Run it")
    terminal.send(b"\r")
    terminal.read_until(b"running")
    terminal.process.send_signal(number)
    assert terminal.finish() == 128 + number
    (run,) = (each for each in store.saved() if each.plan.id != first.plan.id)
    assert (run.live and not run.folder.cancel.exists()) == goes_on
    run.cancel()
    until(lambda: not run.live)


def test_a_cursor_move_is_a_few_lines_and_torch_is_never_loaded(start):
    terminal = start("open", TRACE, COLORTERM="truecolor")
    terminal.read_until(b"median")
    terminal.send(b"j")
    terminal.read_until(b"median")
    terminal.send(b"j")
    assert len(terminal.read_until(b"median")) < 4096
    assert "libtorch" not in Path(f"/proc/{terminal.process.pid}/maps").read_text()


def test_a_plain_terminal_gets_ascii_and_no_colour(start):
    terminal = start("open", TRACE, LC_ALL="C", NO_COLOR="1")
    terminal.read_until(b"median")
    terminal.send(b"2")
    terminal.read_until(b"[ProfilerStep")
    assert terminal.output.isascii()
    assert _attributes(terminal.output) <= {0, 1, 2, 4, 7, 39, 49}


def test_sixteen_colours_are_enough(start):
    terminal = start("open", TRACE, TERM="xterm")
    terminal.read_until(b"median")
    used = _attributes(terminal.output)
    assert 36 in used
    assert not used & {38, 48}


@pytest.mark.parametrize("arguments", [[], ["demo"], ["open", str(TRACE)]])
def test_no_terminal_is_one_line(arguments):
    result = subprocess.run(
        [*COMPILETUI, *arguments], capture_output=True, text=True, stdin=subprocess.DEVNULL
    )
    assert (result.returncode, result.stdout) == (2, "")
    (complaint,) = result.stderr.splitlines()
    assert "needs a terminal" in complaint


def test_an_unknown_source_is_one_line_before_the_screen_is_taken(start):
    terminal = start("open", "nothing.json")
    assert terminal.finish() == 2
    assert b"no such file, folder or run: nothing.json" in terminal.output
    assert b"\x1b[?1049h" not in terminal.output


def test_the_first_pages_need_no_pandas():
    pages = ", ".join(f"compiletui.tui.{name}" for name in ("picker.page", "history.page", "start"))
    script = (
        f"import sys, compiletui.cli.app, compiletui.tui.launch, {pages}\n"
        "print(*{'numpy', 'pandas', 'torch'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""


def _attributes(output):
    sequences = re.findall(rb"\x1b\[([0-9;]+)m", output)
    return {int(number) for sequence in sequences for number in sequence.split(b";")}

"""What a front end sends to a runner or a supervisor. A `Message` comes with a file descriptor."""

import socket
import struct
from dataclasses import dataclass, field

from compiletui.profiling.records import codec

_LENGTH = struct.Struct("!I")


@dataclass(frozen=True)
class Limits:
    """A tuning's limits, which replace the plan's timeout.

    Only the deadline applies to eager, since without it there is nothing to tune. A cell that is
    ended after it was timed keeps its result.
    """

    deadline: float
    """When the budget runs out, in seconds since the epoch. All cells are cancelled then."""
    preparing_s: float
    measuring_s: float
    patient_preparing_s: float = 0.0
    """A longer limit, which holds until some compiled cell of the run has worked."""
    overtime_s: float = 0.0
    """Until this long after the deadline, only the tuner cancels it."""
    is_first_answer: bool = False
    """Whether the tuning would have no answer without it."""


@dataclass(frozen=True)
class Submission:
    """What a supervisor is told besides the plan. It holds for one go, so it is never saved.

    By default, every unfinished cell is measured within the plan's timeout.
    """

    limits: Limits | None = None
    skipped: dict[str, str] = field(default_factory=dict)
    """The ids of the unfinished cells that are to end as cancelled instead, with the reason."""


@dataclass(frozen=True)
class Message:
    """A request to the runner: describe the machine, run `doctor`, or run a sweep of cells."""

    verb: str
    """`probe` and `doctor` come with a pipe for the answer. `sweep` comes with the run's lock."""
    path: str
    """A probe's working directory, or a sweep's run folder."""
    files: tuple[str, ...] = ()
    device: str = "cpu"
    """The device on which `doctor` tries the `backends`."""
    backends: tuple[str, ...] = ()
    variables: dict[str, str] = field(default_factory=dict)
    """What a sweep adds to its workers' environment: the secrets that its plan leaves out."""
    submission: Submission = field(default_factory=Submission)


def send(connection: socket.socket, message: Message, descriptor: int) -> None:
    body = codec.encode(message)
    socket.send_fds(connection, [_LENGTH.pack(len(body))], [descriptor])
    connection.sendall(body)


def receive(connection: socket.socket) -> tuple[Message, int] | None:
    """The next message and its file descriptor, or None once the front end has disconnected."""
    header, descriptors, _, _ = socket.recv_fds(connection, _LENGTH.size, 1)
    if len(header) < _LENGTH.size:
        return None
    (length,) = _LENGTH.unpack(header)
    body = connection.recv(length, socket.MSG_WAITALL)
    return (codec.decode(Message, body), descriptors[0]) if len(body) == length else None

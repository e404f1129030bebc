"""The messages that a front end sends to its runner. Each comes with one file descriptor."""

import socket
import struct
from dataclasses import dataclass, field

from compiletui.profiling.records import codec

_LENGTH = struct.Struct("!I")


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

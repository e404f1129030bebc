"""Getting an exported file from the GPU box to the laptop.

Perfetto fetches only from port 9001 of the user's own machine, so the `ssh` line forwards that one.
"""

import getpass
import secrets
import shlex
import shutil
import socket
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer

from compiletui.errors import InputError

_LOOPBACK = "127.0.0.1"
_PERFETTO = "https://ui.perfetto.dev"
PERFETTO_PORT = 9001
"""The only local port that Perfetto's content security policy lets it fetch from."""


def _login() -> str:
    try:
        return f"{getpass.getuser()}@{socket.gethostname()}"
    except (KeyError, OSError):  # A container's user may have no name.
        return socket.gethostname()


def scp_line(path: Path) -> str:
    """The command that fetches `path`, to be run on the laptop."""
    return shlex.join(["scp", f"{_login()}:{path.absolute()}", "."])


class FileServer(ThreadingTCPServer):
    """Serves one file at an unguessable path, because other users of the machine share loopback."""

    daemon_threads = True
    allow_reuse_address = True

    def __init__(self, path: Path, port: int) -> None:
        self.file = path
        name = "trace.json.gz" if path.suffix == ".gz" else "trace.json"
        self.secret_path = f"/{secrets.token_urlsafe(24)}/{name}"
        super().__init__((_LOOPBACK, port), _Handler)

    @property
    def url(self) -> str:
        return f"http://{_LOOPBACK}:{self.server_address[1]}{self.secret_path}"

    @property
    def ssh_line(self) -> str:
        """The command that forwards Perfetto's port, to be run on the laptop."""
        forward = f"{PERFETTO_PORT}:{_LOOPBACK}:{self.server_address[1]}"
        return shlex.join(["ssh", "-N", "-L", forward, _login()])

    @property
    def perfetto_link(self) -> str:
        return f"{_PERFETTO}/#!/?url=http://{_LOOPBACK}:{PERFETTO_PORT}{self.secret_path}"


def serve(path: Path) -> FileServer:
    """Returns a server that is listening. The caller runs its `serve_forever` and closes it."""
    with suppress(OSError):
        return FileServer(path, PERFETTO_PORT)
    try:
        return FileServer(path, 0)  # The tunnel makes any port look like Perfetto's.
    except OSError as error:
        raise InputError(f"cannot listen on {_LOOPBACK}: {error.strerror}") from None


class _Handler(BaseHTTPRequestHandler):
    server: FileServer
    timeout = 60

    def do_OPTIONS(self) -> None:
        if self._is_allowed():
            self._begin(HTTPStatus.NO_CONTENT, {"Access-Control-Allow-Private-Network": "true"})

    def do_GET(self) -> None:
        if not self._is_allowed():
            return
        try:
            file = self.server.file.open("rb")
        except OSError:
            self.send_error(HTTPStatus.GONE)
            return
        with file, suppress(OSError):  # A browser may hang up half-way.
            size = file.seek(0, 2)
            file.seek(0)
            headers = {"Content-Type": "application/octet-stream", "Content-Length": str(size)}
            self._begin(HTTPStatus.OK, headers)
            shutil.copyfileobj(file, self.wfile)

    def _is_allowed(self) -> bool:
        allowed = secrets.compare_digest(self.path.encode(), self.server.secret_path.encode())
        if not allowed:
            self.send_error(HTTPStatus.NOT_FOUND)
        return allowed

    def _begin(self, status: HTTPStatus, headers: dict[str, str]) -> None:
        self.send_response(status)
        common = {"Access-Control-Allow-Origin": _PERFETTO, "Cache-Control": "no-store"}
        for name, value in (common | headers).items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, format: str, *args: object) -> None:
        """Logs nothing, because request lines contain the secret path and untrusted text."""

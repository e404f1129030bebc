"""Stands in for `python`, and has `server.py` run its arguments. The socket is beside it."""

import contextlib
import json
import os
import signal
import socket
import sys

if sys.argv[1].startswith("-") and sys.argv[1] not in ("-c", "-m", "-P", "-u"):
    # Only a new interpreter can follow other options.
    os.execv(sys.executable, [sys.executable, *sys.argv[1:]])

listed = map(int, os.listdir("/proc/self/fd"))
files = [number for number in listed if os.path.lexists(f"/proc/self/fd/{number}")]
request = {
    "pid": os.getpid(),
    "arguments": sys.argv,
    "environment": dict(os.environ),
    "folder": os.getcwd(),
    "files": files,
}
server = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
server.connect(os.path.join(os.path.dirname(sys.argv[0]), "socket"))
socket.send_fds(server, [json.dumps(request).encode()], files)
for number in files:
    os.close(number)
for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
    signal.signal(number, lambda received, _: server.send(bytes([received])))

code = int(server.recv(8))
if code < 0:
    with contextlib.suppress(OSError):
        signal.signal(-code, signal.SIG_DFL)
    os.kill(os.getpid(), -code)
os._exit(code)

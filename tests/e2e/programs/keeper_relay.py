"""Speaks to a keeper in its server's stead: keeper_relay.py SERVER_PID

Each line of input is a call, `{id, request, input?}`, and gets a line `{id, reply, output?}` when the keeper
has answered. A stream that comes with the answer is sent `input`, and says `output`. Both are in base64.
"""

import base64
import contextlib
import ctypes
import json
import os
import socket
import sys
import threading
from typing import Any

PIDFD_GETFD = 438
MAX_OUTPUT_BYTES = 1 << 20


def control_socket(server: int) -> socket.socket:
    process = os.pidfd_open(server)
    for number in sorted(map(int, os.listdir(f"/proc/{server}/fd"))):
        copy = ctypes.CDLL(None).syscall(PIDFD_GETFD, process, number, 0)
        with contextlib.suppress(OSError, ValueError):
            found = socket.socket(fileno=copy)
            if found.type == socket.SOCK_SEQPACKET:
                found.settimeout(120)
                return found
    sys.exit("the server has no control socket")


def converse(stream: socket.socket, given: bytes) -> bytes:
    output = b""
    with contextlib.suppress(ConnectionError):
        stream.sendall(given)
        stream.shutdown(socket.SHUT_WR)
    with contextlib.suppress(ConnectionError):
        while len(output) < MAX_OUTPUT_BYTES and (chunk := stream.recv(65536)):
            output += chunk
    return output


def await_answer(call: dict[str, Any], answers: socket.socket) -> None:
    reply, descriptors, _, _ = socket.recv_fds(answers, 1 << 17, 4)
    result = {"id": call["id"], "reply": json.loads(reply or "null")}
    if descriptors and "input" in call:
        with socket.socket(fileno=descriptors.pop()) as stream:
            result["output"] = base64.b64encode(converse(stream, base64.b64decode(call["input"]))).decode()
    for descriptor in [*descriptors, answers.detach()]:
        os.close(descriptor)
    with printing:
        print(json.dumps(result), flush=True)


control, printing = control_socket(int(sys.argv[1])), threading.Lock()
for line in sys.stdin:
    call = json.loads(line)
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with theirs:
        socket.send_fds(control, [json.dumps(call["request"]).encode()], [theirs.fileno()])
    threading.Thread(target=await_answer, args=(call, ours), daemon=True).start()

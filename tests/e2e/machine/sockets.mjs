// Sockets within the machine.

import { python } from "./scripts.mjs";

export const SOCKETS = [
  [
    "TCP and UDP work over both loopbacks, and by the name localhost",
    python(`
from socket import *
for family, host in (AF_INET, "127.0.0.1"), (AF_INET, "127.0.0.2"), (AF_INET6, "::1"), (AF_INET, "localhost"):
    server = create_server((host, 0), family=family)
    create_connection(server.getsockname()[:2]).sendall(b"tcp")
    datagrams = socket(family, SOCK_DGRAM); datagrams.bind((host, 0)); datagrams.sendto(b"udp", datagrams.getsockname())
    print((server.accept()[0].recv(9) + datagrams.recv(9)).decode(), end=" ")`),
    "tcpudp tcpudp tcpudp tcpudp",
  ],
  [
    "a server on :: hears IPv4 too, and workers can share a port",
    python(`
from socket import *
both = create_server(("::", 0), family=AF_INET6, dualstack_ipv6=True)
create_connection(("127.0.0.1", both.getsockname()[1])); print(both.accept()[1][0])
first = create_server(("127.0.0.1", 0), reuse_port=True); create_server(first.getsockname(), reuse_port=True)
try: create_server(first.getsockname())
except OSError as error: print(error.errno)`),
    "::ffff:127.0.0.1\n98",
  ],
  [
    "a closed port refuses, and root's server on a low one is listed with its process",
    `(: </dev/tcp/127.0.0.1/81) 2>&1 | grep -m 1 -o 'Connection refused' || true
    sudo python3 -c 'import socket; s = socket.create_server(("", 81)); s.accept()[0].close(); s.accept()' &
    knock() { (: </dev/tcp/127.0.0.1/81); }; eventually knock
    sudo ss -Hltnp 2>/dev/null | grep -c ':81 .*python3' || true; sudo lsof -w -t -i :81 | wc -l || true; knock; wait`,
    "Connection refused\n1\n1",
  ],
  [
    "Unix sockets have paths and abstract names, and carry descriptors",
    python(`
import os
from socket import *
for name in "socket", "\\0abstract":
    server, client = socket(AF_UNIX), socket(AF_UNIX)
    server.bind(name); server.listen(); client.connect(name)
    reader, writer = os.pipe(); send_fds(client, [b"x"], [reader]); os.write(writer, b"passed")
    print(os.read(recv_fds(server.accept()[0], 1, 1)[1][0], 9).decode())
print(os.listdir())`),
    "passed\npassed\n['socket']",
  ],
  [
    "a Unix socket's server learns which user called",
    `sudo ${python(`
import os, struct
from socket import *
server = socket(AF_UNIX); server.bind("\\0peer"); server.listen()
if os.fork() == 0:
    os.setuid(65534); client = socket(AF_UNIX); client.connect("\\0peer"); client.recv(1); os._exit(0)
print("uid", struct.unpack("3i", server.accept()[0].getsockopt(SOL_SOCKET, SO_PEERCRED, 12))[1])`)}`,
    "uid 65534",
  ],
  [
    "a file is sent by sendfile, and epoll reports it",
    python(`
import select, socket
open("file", "w").write("sent")
server = socket.create_server(("127.0.0.1", 0))
socket.create_connection(server.getsockname()).sendfile(open("file", "rb"))
connection, poll = server.accept()[0], select.epoll()
poll.register(connection, select.EPOLLIN); print(len(poll.poll(60)), connection.recv(9).decode())`),
    "1 sent",
  ],
  [
    "the interfaces can be listed, and the machine answers ping",
    `ip -o address show lo | grep -c 127.0.0.1; node -p 'os.networkInterfaces().lo.find((it) => it.family == "IPv4").address'
    ping -c 1 -W 60 127.0.0.1 | grep -o '1 received'`,
    "1\n127.0.0.1\n1 received",
  ],
];

"""Writes one IPv4 packet to eth0: SOURCE DESTINATION PORT whole|first|last.

It holds a UDP datagram, or one of its two fragments.
"""

import socket
import struct
import sys

TO_GATEWAY = bytes.fromhex("020000000001 020000000002 0800")
MORE_FRAGMENTS = 0x2000

source, destination, port, part = sys.argv[1:]
datagram = struct.pack("!4H8x", 4000, int(port), 16, 0)
parts = {"whole": (0, datagram), "first": (MORE_FRAGMENTS, datagram[:8]), "last": (1, datagram[8:])}
fragment, payload = parts[part]


def header(checksum):
    fields = (0x45, 20 + len(payload), int(port), fragment, 64, socket.IPPROTO_UDP, checksum)
    return struct.pack("!Bx3H2BH", *fields) + socket.inet_aton(source) + socket.inet_aton(destination)


with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as link:
    link.bind(("eth0", 0))
    link.send(TO_GATEWAY + header(-int.from_bytes(header(0)) % 0xFFFF) + payload)

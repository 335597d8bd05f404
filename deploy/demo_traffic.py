"""The traffic of `deploy/demo`, which runs this inside its two test hosts."""

import hashlib
import json
import os
import signal
import socket
import struct
import sys
from typing import NamedTuple

SERVER, CLIENT = "192.0.2.1", "192.0.2.2"
ETHERNET = bytes.fromhex("020000000001 020000000002 0800")
TELNET, UPLOAD, CLOSED = 23, 80, 9
FIN, SYN = 0x01, 0x02
CHUNKS, CHUNK_BYTES = 100, 200_000
TIMEOUT_SECONDS = 30


def with_checksum(data: bytes, offset: int, pseudo_header: bytes = b"") -> bytes:
    total = int.from_bytes(pseudo_header + data, "big") % 0xFFFF
    return data[:offset] + struct.pack("!H", 0xFFFF - total) + data[offset + 2 :]


def ipv4(protocol: int, payload: bytes) -> bytes:
    header = struct.pack("!BxH4xBB2x", 0x45, 20 + len(payload), 64, protocol)
    addresses = socket.inet_aton(CLIENT) + socket.inet_aton(SERVER)
    return with_checksum(header + addresses, 10) + payload


def tcp(
    flags: int, *, words: int = 6, reserved: int = 0, urgent: int = 0, mss: int = 1460
) -> bytes:
    fields = (40000, CLOSED, words << 4 | reserved, flags, 1024, urgent)
    segment = struct.pack("!HH8xBBH2xH", *fields) + struct.pack("!BBH", 2, 4, mss)
    pseudo_header = socket.inet_aton(CLIENT) + socket.inet_aton(SERVER)
    pseudo_header += struct.pack("!HH", socket.IPPROTO_TCP, len(segment))
    return ipv4(socket.IPPROTO_TCP, with_checksum(segment, 16, pseudo_header))


def udp(*, source_port: int = 40000, length: int = 8) -> bytes:
    return ipv4(socket.IPPROTO_UDP, struct.pack("!HHH2x", source_port, CLOSED, length))


class Oddity(NamedTuple):
    description: str
    packet: bytes
    # Where `sanctl stats` must count it.
    section: str
    counter: str


ODDITIES = [
    Oddity("SYN together with FIN", tcp(SYN | FIN), "drops", "invalid_tcp_flags"),
    Oddity("a TCP header of 8 bytes", tcp(SYN, words=2), "drops", "bad_tcp_offset"),
    Oddity("an IP packet cut short", tcp(SYN)[:-4], "drops", "truncated_ip_packet"),
    Oddity("a false UDP length", udp(length=999), "drops", "bad_udp_length"),
    Oddity("a reply from chargen", udp(source_port=19), "rules", "udp-reflections"),
    Oddity("reserved TCP bits", tcp(SYN, reserved=0xE), "operators", "clear_reserved"),
    Oddity("a stray urgent pointer", tcp(SYN, urgent=7), "operators", "fix_urgent"),
    Oddity("an MSS of 9000", tcp(SYN, mss=9000), "operators", "clamp_mss"),
]


def serve() -> None:
    """Answers each upload with its SHA-256."""
    with (
        socket.create_server((SERVER, TELNET)),
        socket.create_server((SERVER, UPLOAD)) as listener,
    ):
        print("the server is ready", flush=True)
        while True:
            with listener.accept()[0] as connection:
                digest = hashlib.sha256()
                while data := connection.recv(CHUNK_BYTES):
                    digest.update(data)
                connection.sendall(digest.digest())


def upload() -> None:
    """Uploads random bytes, and sends every oddity after each chunk."""
    digest = hashlib.sha256()
    with (
        socket.create_connection((SERVER, UPLOAD), TIMEOUT_SECONDS) as connection,
        socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as wire,
    ):
        wire.bind(("eth0", 0))
        for _ in range(CHUNKS):
            chunk = os.urandom(CHUNK_BYTES)
            digest.update(chunk)
            connection.sendall(chunk)
            for oddity in ODDITIES:
                wire.send(ETHERNET + oddity.packet)
        connection.shutdown(socket.SHUT_WR)
        received = connection.makefile("rb").read()

    for oddity in ODDITIES:
        print(f"{CHUNKS} x {oddity.description:<24} see {oddity.counter}")
    print(f"\n{CHUNKS * CHUNK_BYTES // 10**6} MB uploaded")
    print(f"SHA-256 sent     {digest.hexdigest()}\nSHA-256 received {received.hex()}")
    if received != digest.digest():
        sys.exit("the upload was damaged")


def attack() -> None:
    with socket.create_connection((SERVER, UPLOAD), TIMEOUT_SECONDS) as connection:
        connection.sendall(
            b"GET /files/../../etc/passwd HTTP/1.1\r\nHost: demo\r\n\r\n"
        )
        connection.shutdown(socket.SHUT_WR)
        connection.makefile("rb").read()


def probe(port: int) -> None:
    try:
        socket.create_connection((SERVER, port), timeout=2).close()
        print("open")
    except TimeoutError:
        print("blocked")


def verify(added_rule: str) -> None:
    """Fails unless the JSON on standard input counts every oddity and the rule."""
    stats = json.load(sys.stdin)
    stats["rules"] = {rule["name"]: rule["packets"] for rule in stats["rules"]}
    expected = [(oddity.section, oddity.counter) for oddity in ODDITIES]
    for section, counter in [*expected, ("rules", added_rule)]:
        if int(stats[section].get(counter, 0)) == 0:
            sys.exit(f"{counter} should have counted packets, but is zero")


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # No traceback on Ctrl-C.
    match sys.argv[1:]:
        case ["serve"]:
            serve()
        case ["upload"]:
            upload()
        case ["attack"]:
            attack()
        case ["probe", port]:
            probe(int(port))
        case ["verify", rule]:
            verify(rule)
        case _:
            sys.exit("run deploy/demo instead")

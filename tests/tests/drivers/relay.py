"""Makes the two TUN devices that its arguments name, and copies packets between them."""

import contextlib
import fcntl
import os
import select
import struct
import sys

TUNSETIFF = 0x400454CA
IFF_TUN = 0x0001
IFF_NO_PI = 0x1000

ends = [os.open("/dev/net/tun", os.O_RDWR) for _ in range(2)]
for end, name in zip(ends, sys.argv[1:], strict=True):
    fcntl.ioctl(
        end, TUNSETIFF, struct.pack("16sH22x", name.encode(), IFF_TUN | IFF_NO_PI)
    )
print("ready", flush=True)
while True:
    for end in select.select(ends, [], [])[0]:
        # A device that is down refuses packets.
        with contextlib.suppress(OSError):
            os.write(ends[1 - ends.index(end)], os.read(end, 65536))

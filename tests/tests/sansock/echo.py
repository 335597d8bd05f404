"""A socket-activated echo server that knows nothing of sansock."""

import os
import selectors
import socket

assert int(os.environ["LISTEN_PID"]) == os.getpid()
selector = selectors.DefaultSelector()
for number in range(3, 3 + int(os.environ["LISTEN_FDS"])):
    selector.register(socket.socket(fileno=number), selectors.EVENT_READ)
print("serving as", os.getuid(), flush=True)

while True:
    for key, _ in selector.select():
        ready = key.fileobj
        if ready.type == socket.SOCK_DGRAM:
            ready.sendto(*ready.recvfrom(4096))
        elif ready.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
            selector.register(ready.accept()[0], selectors.EVENT_READ)
        elif data := ready.recv(4096):
            ready.sendall(data)
        else:
            selector.unregister(ready)
            ready.close()

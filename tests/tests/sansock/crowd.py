"""Holds silent requests open as 20 users, and prints how many came before the first refusal."""

import os
import select
import socket
import sys

group = int(sys.argv[1])
os.setegid(group)
requests = []
for user in range(group, group + 20):
    os.seteuid(user)
    for _ in range(16):
        requests.append(socket.socket(socket.AF_UNIX))
        requests[-1].connect("service")
    os.seteuid(0)

# The daemon takes them in order, so all are admitted or refused once the last has its answer.
select.select(requests[-1:], [], [], 30)
for index, request in enumerate(requests):
    if select.select([request], [], [], 0)[0]:
        answer = request.makefile().read()
        if "try again" in answer:
            print(index, answer)
            break

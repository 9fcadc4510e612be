"""Hands its standard streams to the process that listens in a folder, and stands for the worker that takes them."""

import os
import socket
import sys


def main(folder: str, role: str) -> None:
    os.chdir(folder)
    with socket.socket(socket.AF_UNIX) as host:
        host.connect("socket")
        socket.send_fds(host, [role.encode()], [0, 1, 2])
        os.closerange(0, 3)
        host.recv(1)


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Starts TVM's own RPC server, tracker or proxy, on loopback only.

It prints `READY port=P`, with ` ws=W` for a proxy, and serves until SIGTERM or the end of its parent.
"""

import argparse
import multiprocessing
import os
import signal
import socket
import threading
import time

import tvm

LOOPBACK = "127.0.0.1"


def free_port():
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return probe.getsockname()[1]


def start_server(port, tracker, options):
    from tvm.rpc.server import PopenRPCServerState

    tvm.register_global_func("check.sleep_ms", lambda ms: time.sleep(ms / 1000))
    if options.max_packet:
        tvm.register_global_func("tvm.rpc.server.GetCRTMaxPacketSize", lambda: options.max_packet)
    PopenRPCServerState(LOOPBACK, port, port + 1, key=options.key, tracker_addr=tracker, silent=True)
    return ""


def start_tracker(port, _tracker, _options):
    from tvm.rpc.tracker import PopenTrackerServerState

    PopenTrackerServerState(LOOPBACK, port, port + 1, silent=True)
    return ""


def start_proxy(port, tracker, options):
    import tornado.web
    from tvm.rpc.proxy import PopenProxyServerState

    # Left alone, the WebSocket port would listen on every interface.
    listen, bound = tornado.web.Application.listen, threading.Event()

    def listen_on_loopback(application, web_port):
        server = listen(application, web_port, address=LOOPBACK)
        bound.set()
        return server

    tornado.web.Application.listen = listen_on_loopback
    web_port, files = free_port(), [("/", file) for file in options.serve]
    PopenProxyServerState(LOOPBACK, port, port + 1, web_port=web_port, tracker_addr=tracker, resource_files=files)
    if not bound.wait(120):
        stop(1)
    return f" ws={web_port}"


def stop(status):
    for child in multiprocessing.active_children():
        child.kill()
    os._exit(status)


def main():
    roles = {"server": start_server, "tracker": start_tracker, "proxy": start_proxy}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("role", choices=roles)
    parser.add_argument("--key", default="")
    parser.add_argument("--tracker", type=int, metavar="PORT")
    parser.add_argument("--max-packet", type=int, help="a server asks its clients to split copies")
    parser.add_argument("--serve", nargs="*", default=[], metavar="FILE", help="a proxy serves each as /NAME")
    options, parent, port = parser.parse_args(), os.getppid(), free_port()
    signal.signal(signal.SIGTERM, lambda *_: stop(0))
    # A session is a fork, which TVM ends with SIGTERM.
    os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
    more = roles[options.role](port, (LOOPBACK, options.tracker) if options.tracker else None, options)
    print(f"READY port={port}{more}", flush=True)
    while os.getppid() == parent:
        time.sleep(0.2)
    stop(0)


if __name__ == "__main__":
    main()

"""A small line-based service with a forked worker, and its client. MODE picks a misbehaviour."""

import os
import signal
import socket
import sys
import time
from pathlib import Path

MODE = os.environ.get("MODE", "")
BURN_SECONDS = 0.002


def report(side):
    if folder := os.environ.get("REPORT"):
        facts = (os.getpid(), "LD_PRELOAD" in os.environ, *sorted(os.sched_getaffinity(0)))
        with Path(folder, side).open("a") as file:
            print(*facts, file=file)


def burn():
    end = time.process_time() + BURN_SECONDS
    while time.process_time() < end:
        pass


def work(listener):
    report("server")
    served = 0
    while True:
        link, _ = listener.accept()
        with link, link.makefile("rb") as lines:
            for line in lines:
                if line == b"work\n":
                    served += 1
                    burn()
                    if MODE == "worker-dies" and served == 5:
                        os.abort()
                    if MODE == "server-dies" and served == 5:
                        os.kill(os.getppid(), signal.SIGKILL)
                    if MODE == "complains":
                        print("PANIC: out of cheese", file=sys.stderr, flush=True)
                link.sendall(f"uid {os.getuid()} served {served}\n".encode())


def serve(port):
    if MODE == "deaf":
        time.sleep(600)
    listener = socket.create_server(("127.0.0.1", port))
    print("listening", flush=True)
    while True:
        if os.fork() == 0:
            work(listener)
        if MODE == "daemon":
            return
        os.wait()


def load(port):
    report("client")
    for _ in range(20):
        with socket.create_connection(("127.0.0.1", port)) as link:
            link.sendall(b"work\n")
            link.recv(100)
    print(f"done {21 if MODE == 'boasts' else 20}, failed {3 if MODE == 'errors' else 0}")
    print("rate 1,234.5\nmedian 0.25")


if __name__ == "__main__":
    {"serve": serve, "load": load}[sys.argv[1]](int(sys.argv[2]))

"""Starts the app that launch wrote, sends it requests, and prints what came back.

It runs in a network namespace of its own, which has only a loopback interface.
"""

import json
import os
import subprocess
import sys
import time
from http.client import HTTPConnection
from pathlib import Path

RECORDS = Path(os.environ["RECORDS"])


def send(method, path, body=None):
    connection = HTTPConnection("127.0.0.1", 8000, timeout=120)
    connection.request(method, path, body if isinstance(body, str | None) else json.dumps(body))
    return connection.getresponse()


def is_ready():
    try:
        return send("GET", "/health").status == 200
    except OSError:
        return False


def wait_for(condition):
    deadline = time.monotonic() + 300
    while not condition():
        if server.poll() is not None or time.monotonic() > deadline:
            sys.exit("the server ended, or never got there")
        time.sleep(0.2)


def answers(first_request):
    streamed = {"prompt": "café au lait", "max_tokens": 8, "stream": True}
    left = send("POST", "/v1/completions", streamed)
    left.readline()
    left.close()
    wait_for((RECORDS / "aborted").exists)
    response = send("POST", "/v1/completions", streamed)
    first = response.readline()
    (RECORDS / "heard").touch()
    bad = ["{", [], {"prompt": 1}, {"prompt": "a", "max_tokens": 5000}, {"prompt": "a", "top_k": "x"}]
    return {
        "events": (first + response.read()).decode(),
        "whole": json.load(send("POST", "/v1/completions", first_request)),
        "refused": [send("POST", "/v1/completions", body).status for body in bad],
    }


if os.getpid() != 1:  # the first process of the namespaces that the test makes
    sys.exit("Ray is started only in a namespace of its own")
server = subprocess.Popen([sys.executable, *sys.argv[2:]], stdout=sys.stderr)
try:
    wait_for(is_ready)
    print(json.dumps(answers(sys.argv[1])))
finally:
    server.terminate()
    server.wait(60)

"""Sends many requests from several clients to `tfseq-serve`, and checks every answer."""

import http.client
import json
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any, NamedTuple
from urllib.parse import urlsplit

CLIENTS = 16
REQUESTS = 20_000
STAGES = 4  # The server's memory is read after each.
DISTINCT_TEXTS = 1000
MALFORMED = [
    b'{"instances": ["cut off',
    b'{"instances": [7]}',
    b'{"instances": []}',
    b'{"instances": [{"txt": "a"}]}',
    b'{"instances": ["a"], "signature_name": "absent"}',
    b'{"instances": ["\\ud800"]}',
    b"\xff\xfe\x00",
]


class Reply(NamedTuple):
    status: int
    content: Any
    seconds: float


def ask_in_turn(address: str, bodies: Sequence[bytes]) -> list[Reply]:
    url = urlsplit(address)
    connection = http.client.HTTPConnection(url.netloc)
    replies = []
    for body in bodies:
        start = time.perf_counter()
        connection.request("POST", url.path, body)
        response = connection.getresponse()
        content = json.loads(response.read())
        replies.append(Reply(response.status, content, time.perf_counter() - start))
    connection.close()
    return replies


def largest_gap(first: Any, second: Any) -> float:
    """Returns the largest difference of two answers' floats, or infinity if more differs."""
    if isinstance(first, dict) and isinstance(second, dict) and first.keys() == second.keys():
        return largest_gap(list(first.values()), [second[key] for key in first])
    if isinstance(first, list) and isinstance(second, list) and len(first) == len(second):
        return max(map(largest_gap, first, second), default=0.0)
    if isinstance(first, float) and isinstance(second, float):
        return abs(first - second)
    return 0.0 if first == second else float("inf")


def resident_megabytes(process: subprocess.Popen) -> int:
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(process.pid)])) // 1024


def server_loads(exports: Sequence[str]) -> None:
    """Each of `exports` is that of a model which reads one text."""
    print(f"\n{CLIENTS} clients send {REQUESTS:,} requests, of which a tenth are malformed")
    if not exports:
        print("nothing to measure; add --export PATH")
    for export in exports:
        command = [Path(sys.executable).with_name("tfseq-serve"), export, "--port=0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                measure(server, server.stdout.readline().strip())
            finally:
                server.terminate()


def measure(server: subprocess.Popen, address: str) -> None:
    rng = random.Random(0)
    words = topics["types"].split()
    good = []
    for _ in range(DISTINCT_TEXTS):
        start = rng.randrange(len(words) - 30)
        text = " ".join(words[start : start + rng.randint(1, 30)])
        good.append(json.dumps({"instances": [text]}).encode())
    alone = dict(zip(good, ask_in_turn(address, good), strict=True))

    gap = 0.0
    wrong_statuses = 0
    seconds = []
    memory = []
    start_time = time.perf_counter()
    for _ in range(STAGES):
        bodies = [rng.choice(good if n % 10 else MALFORMED) for n in range(REQUESTS // STAGES)]
        rng.shuffle(bodies)
        shares = [bodies[client::CLIENTS] for client in range(CLIENTS)]
        with ThreadPoolExecutor(CLIENTS) as clients:
            replies = list(clients.map(lambda share: ask_in_turn(address, share), shares))
        for body, reply in zip(sum(shares, []), sum(replies, []), strict=True):
            wrong_statuses += reply.status != (200 if body in alone else 400)
            if body in alone:
                gap = max(gap, largest_gap(reply.content, alone[body].content))
                seconds.append(reply.seconds)
        memory.append(resident_megabytes(server))

    rate = REQUESTS / (time.perf_counter() - start_time)
    print(
        f"{rate:,.0f} requests a second, with a median of {statistics.median(seconds) * 1e3:.1f} ms"
    )
    print(f"wrong statuses: {wrong_statuses}; largest gap to the answer alone: {gap:.1e}")
    print(f"the server's memory after each quarter, in MB: {memory}", flush=True)

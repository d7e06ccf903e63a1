"""The example under gunicorn, with its workers killed. MILLPOND_PYTHON_KILLS sets how often."""

import http.client
import itertools
import json
import math
import os
import random
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from support import ROOT, wait_until

KILLS = int(os.environ.get("MILLPOND_PYTHON_KILLS", "200"))


@contextmanager
def gunicorn(path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-B", "-m", "gunicorn", "--preload", "--workers=4", "--log-level=critical"]
        command += [
            f"--bind=fd://{listener.fileno()}",
            f"--chdir={ROOT}/bindings/python/examples",
            "jobs:app",
        ]
        env = {"JOBS_STORE": str(path), "PATH": "", "HOME": str(path.parent)}
        with subprocess.Popen(command, env=env, pass_fds=[listener.fileno()]) as server:
            try:
                yield server, listener.getsockname()
            finally:
                server.terminate()


def workers(server):
    return [int(pid) for pid in Path(f"/proc/{server.pid}/task/{server.pid}/children").read_text().split()]


def test_each_job_is_recorded_once_through_kills(path):
    done, lost_answers = threading.Event(), []

    def call(method, url, body=None):
        for _ in range(100):
            try:
                with closing(http.client.HTTPConnection(*address, timeout=30)) as connection:
                    connection.request(method, url, body)
                    response = connection.getresponse()
                    assert response.status in (200, 201)
                    return json.loads(response.read())
            except (ConnectionError, http.client.HTTPException, json.JSONDecodeError):
                lost_answers.append(url)
        raise AssertionError(f"{url} is never answered")

    def client(name):
        submitted = {}
        for turn in itertools.takewhile(lambda _: not done.is_set(), itertools.count()):
            submitted[f"{name}-{turn}"] = number = 1000 + turn % 97
            call("PUT", f"/jobs/{name}-{turn}", str(number))
            call("POST", "/work")
        return submitted

    with gunicorn(path) as (server, address), ThreadPoolExecutor(6) as pool:
        call("GET", "/ledger")
        clients = [pool.submit(client, name) for name in "abcdef"]
        rng, killed = random.Random(1), set()

        def alive():
            return [pid for pid in workers(server) if pid not in killed]

        try:
            while len(killed) < KILLS:
                wait_until(lambda: len(alive()) == 4)
                time.sleep(rng.uniform(0, 0.02))
                with suppress(ProcessLookupError):
                    os.kill(victim := rng.choice(alive()), signal.SIGKILL)
                    killed.add(victim)
        finally:
            done.set()
        submitted = {name: number for client in clients for name, number in client.result().items()}
        wait_until(lambda: call("POST", "/work") is None and call("GET", "/ledger")["waiting"] == 0)

        assert sorted(call("GET", "/ledger")["done"]) == sorted(submitted)
        for name in rng.sample(sorted(submitted), 20):
            assert math.prod(call("GET", f"/jobs/{name}")["factors"]) == submitted[name]
        assert lost_answers, "no kill met a request"
        print(f"{len(submitted)} jobs, {len(killed)} kills, {len(lost_answers)} requests sent again")

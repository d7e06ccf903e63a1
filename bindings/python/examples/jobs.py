"""A job queue and a cache, shared by the workers of a web server. Any worker can be killed.

    gunicorn --preload --workers 4 --chdir bindings/python/examples jobs:app

    curl -X PUT -d 600851475143 localhost:8000/jobs/first    # safe to repeat
    curl -X POST localhost:8000/work                         # does one job, in whichever worker
    curl localhost:8000/jobs/first
    curl localhost:8000/ledger

A job finds a number's prime factors. The store is in JOBS_STORE, or else in ./jobs-data.
"""

import json
import os
import time
from collections.abc import Callable, Iterable
from typing import Any

import millpond

NUMBER_MAX = 10**12
ID_BYTES_MAX = 200

# Opened once, before the fork. Each worker simply goes on using these handles.
store = millpond.open(os.environ.get("JOBS_STORE", "jobs-data"))
jobs = store.map("jobs")  # id -> the job as JSON
queue = store.map("queue")  # time and id -> id, so the oldest comes first
ledger = store.map("ledger")  # time and id -> id, for each job that is done
cache = store.map("cache", durable=False)  # number -> factors, which can be worked out again


def stamped(job_id: bytes) -> bytes:
    return time.time_ns().to_bytes(8, "big") + job_id


def submit(tx: millpond.Transaction, job_id: bytes, number: int) -> bool:
    """A client that got no answer sends its job again, so an id that is known changes nothing."""
    if job_id in tx.map("jobs"):
        return False
    tx.map("jobs")[job_id] = json.dumps({"number": number})
    tx.map("queue")[stamped(job_id)] = job_id
    return True


def finish(tx: millpond.Transaction, place: bytes, job: dict[str, Any]) -> bool:
    """Leaving the queue and entering the ledger are one step, so a job is recorded exactly once."""
    job_id = tx.map("queue").pop(place, None)
    if job_id is None:
        return False
    tx.map("jobs")[job_id] = json.dumps(job)
    tx.map("ledger")[stamped(job_id)] = job_id
    return True


def work() -> bytes | None:
    """Does the oldest job that nobody else is doing."""
    for place, job_id in queue.items():
        # A killed worker's lock is freed, and its job is still in the queue.
        claim = store.lock(job_id)
        if not claim.acquire(blocking=False):
            continue
        try:
            job = json.loads(jobs[job_id])
            job["factors"] = cached_factors(job["number"])
            if store.transact(finish, place, job):
                return job_id
        finally:
            claim.release()
    return None


def cached_factors(number: int) -> Any:
    key = str(number)
    return json.loads(cache.get(key) or cache.setdefault(key, json.dumps(factors(number))))


def factors(number: int) -> list[int]:
    found, divisor = [], 2
    while divisor * divisor <= number:
        if number % divisor:
            divisor += 1
        else:
            found.append(divisor)
            number //= divisor
    return [*found, number]


def answer(method: str, path: bytes, body: bytes) -> tuple[str, object]:
    match method, path.split(b"/")[1:]:
        case "PUT", [b"jobs", job_id] if 0 < len(job_id) <= ID_BYTES_MAX:
            if not (body.strip().isdigit() and 2 <= int(body) <= NUMBER_MAX):
                return "400 Bad Request", f"send a number from 2 to {NUMBER_MAX}"
            return "201 Created" if store.transact(submit, job_id, int(body)) else "200 OK", None
        case "GET", [b"jobs", job_id] if len(job_id) <= ID_BYTES_MAX and (job := jobs.get(job_id)):
            return "200 OK", json.loads(job)
        case "POST", [b"work"]:
            done = work()
            return "200 OK", done and done.decode(errors="replace")
        case "GET", [b"ledger"]:
            with store.view() as view:  # so that no job is seen in both, or in neither
                names = [name.decode(errors="replace") for name in view.map("ledger").values()]
                return "200 OK", {"waiting": len(view.map("queue")), "done": names}
    return "404 Not Found", None


def app(environ: dict[str, Any], start_response: Callable[..., object]) -> Iterable[bytes]:
    path = environ["PATH_INFO"].encode("latin-1")
    status, result = answer(environ["REQUEST_METHOD"], path, environ["wsgi.input"].read(100))
    body = json.dumps(result).encode() + b"\n"
    start_response(status, [("Content-Type", "application/json"), ("Content-Length", str(len(body)))])
    return [body]

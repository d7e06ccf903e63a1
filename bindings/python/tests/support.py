import json
import os
import signal
import subprocess
import sys
import textwrap
import time
import traceback
from contextlib import contextmanager, suppress
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
COMMAND = Path(sys.executable).with_name("millpond")


def wait_until(holds):
    deadline = time.monotonic() + 30
    while not (result := holds()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.005)
    return result


def processes(path):
    status = subprocess.run([COMMAND, "status", path, "--json"], capture_output=True, check=False)
    return json.loads(status.stdout)["processes"]


def is_waiting(path, pid):
    return any(process["pid"] == pid and process["waiting"] for process in processes(path))


def roles(path):
    return [process["pid"] for process in processes(path) if process["role"] != "backend"]


def signal_all(pids, *numbers):
    for number in numbers:
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, number)


def kill_roles(path):
    """Stops them all first, so that none starts another."""
    pids = roles(path)
    signal_all(pids, signal.SIGSTOP, signal.SIGKILL)
    wait_until(lambda: not set(pids) & set(roles(path)))


@contextmanager
def python(source, *arguments, under=(), **options):
    """Another interpreter, with pipes for its input and output."""
    command = [sys.executable, "-u", "-c", "import millpond, os, sys\n" + textwrap.dedent(source), *arguments]
    with subprocess.Popen(
        [*under, *command], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, **options
    ) as child:
        try:
            yield child
        finally:
            child.kill()


def in_a_fork(function):
    pid = os.fork()
    if pid == 0:
        try:
            signal.alarm(30)
            function()
            os._exit(0)
        except BaseException:  # noqa: BLE001 (the child must never return into pytest)
            traceback.print_exc()
            os._exit(1)
    assert os.waitpid(pid, 0)[1] == 0

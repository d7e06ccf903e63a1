import errno
import json
import os
import pickle
import re
import subprocess
import sys

import pytest
from support import COMMAND, ROOT

import millpond


@pytest.mark.parametrize("page", ["README.md", "bindings/python/README.md", "docs/python.md"])
def test_the_programs_in_the_docs_run_with_nothing_on_the_path(page, tmp_path):
    program = "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))
    try:
        ran = subprocess.run(
            [sys.executable, "-c", program], cwd=tmp_path, env={"PATH": ""}, capture_output=True, check=False
        )
        assert (ran.returncode, ran.stderr) == (0, b"") and ran.stdout
    finally:
        millpond.stop(tmp_path / "data")


def test_the_command_shares_the_store(store, fruit):
    def command(*words):
        return subprocess.check_output([COMMAND, *words], env={"PATH": ""}, text=True)

    assert command("kv", "get", store.path, "fruit", "pear") == "3\n"
    assert command("--version").split() == ["millpond", millpond.__version__]
    assert json.loads(command("stats", store.path, "--json")).keys() == store.stats().keys()


def test_keywords_are_settings(path):
    with pytest.raises(millpond.InvalidError, match="pool_size"):
        millpond.open(path, pool_sise="8M")
    with pytest.raises(millpond.NotFoundError):
        millpond.open(path, create=False)
    with millpond.open(os.fsencode(path), pool_size=8 << 20, warm_start=False, io="buffered") as store:
        assert store.stats()["pool_pages"] == 1024
        store.configure(wal_flush_delay="50ms")
        assert store.settings()["wal_flush_delay"] == "50ms"


def test_a_failed_system_call_gives_its_errno(store, tmp_path):
    with pytest.raises(millpond.Error) as raised:
        store.dump(tmp_path / "missing" / "dump")
    assert raised.value.errno == errno.ENOENT


def test_a_closed_store_refuses_everything(store, fruit):
    view, transaction, keys = store.view(), store.transaction(), iter(fruit)
    seen = view.map("fruit")
    next(keys)
    store.close()
    store.close()
    assert store.closed
    for call in [store.maps, store.view, store.flush, store.stats, fruit.clear, keys.__next__, seen.first]:
        with pytest.raises(millpond.ClosedError):
            call()
    with pytest.raises(millpond.ClosedError), transaction:
        pass
    view.close()


@pytest.mark.parametrize("format", ["file", "directory"])
def test_a_dump_is_restored(store, fruit, tmp_path, format):
    store.map("other")
    store.dump(tmp_path / "dump", format=format, compression="lz4")
    millpond.restore(tmp_path / "dump", tmp_path / "copy", only=["fruit"])
    with millpond.open(tmp_path / "copy", create=False) as copy:
        assert copy.maps() == ["fruit"] and copy.map("fruit") == fruit
    millpond.stop(tmp_path / "copy")
    with pytest.raises(millpond.Error):
        millpond.restore(tmp_path / "dump", tmp_path / "copy")


def test_a_store_that_is_opened_read_only_refuses_writes(store, fruit):
    with millpond.open(store.path, read_only=True) as reader:
        seen = pickle.loads(pickle.dumps(reader.map("fruit")))
        assert seen == fruit
        with pytest.raises(millpond.ReadOnlyError):
            seen["pear"] = "0"


def test_the_statistics_of_a_read_only_store_start_no_group(store, fruit, path):
    store.close()
    millpond.stop(path)
    control = (path / "control").read_bytes()
    with millpond.open(path, read_only=True) as reader:
        assert reader.stats()["pool_pages"] > 0
        assert reader.map("fruit")["pear"] == b"3"
    # Every run rewrites it.
    assert (path / "control").read_bytes() == control

import pytest

import millpond


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "store"
    yield path
    if path.exists():
        millpond.stop(path)


@pytest.fixture
def store(path):
    with millpond.open(path, pool_size="16M") as store:
        yield store


@pytest.fixture
def fruit(store):
    fruit = store.map("fruit")
    fruit.update(apple="1", peach="2", pear="3", quince="4")
    return fruit

import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest

import millpond


def elsewhere(function, *arguments):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


def test_one_attempt_reports_a_conflict(store, fruit):
    with pytest.raises(millpond.ConflictError) as raised, store.transaction() as tx:
        tx.map("fruit")["apple"] = tx.map("fruit")["pear"]
        fruit["pear"] = "0"
    assert (raised.value.outcome, raised.value.retryable) == ("not_applied", True)
    assert fruit["apple"] == b"1"


def test_a_key_that_appears_in_a_range_is_a_conflict(store, fruit):
    with pytest.raises(millpond.ConflictError), store.transaction() as tx:
        tx.map("fruit")["count"] = str(len(list(tx.map("fruit").keys(prefix="p"))))
        fruit["plum"] = "5"


def test_transact_runs_again_and_returns_the_last_result(store, fruit):
    seen = []

    def copy(tx, source, *, target):
        seen.append(tx.map("fruit")[source])
        if len(seen) == 1:
            elsewhere(fruit.__setitem__, source, "0")
        tx.map("fruit")[target] = seen[-1]
        return len(seen)

    assert store.transact(copy, "pear", target="apple") == 2
    assert seen == [b"3", b"0"] and fruit["apple"] == b"0"


def test_an_exception_rolls_back_even_a_new_map(store, fruit):
    def fail(tx):
        tx.map("fruit").clear()
        tx.map("new")["a"] = "b"
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        store.transact(fail)
    with pytest.raises(ZeroDivisionError), store.transaction() as tx:
        fail(tx)
    assert len(fruit) == 4 and store.maps() == ["fruit"]


def test_iteration_sees_the_transactions_own_writes(store, fruit):
    with store.transaction() as tx:
        ours = tx.map("fruit")
        items = iter(ours.items())
        next(items), next(items)
        ours["pear"] = "30"
        del ours["quince"]
        assert list(items) == [(b"pear", b"30")]


def test_a_transaction_inside_another_is_refused(store, fruit):
    def outer(tx):
        tx.map("fruit")["pear"] = "0"
        store.transact(lambda inner: None)

    with pytest.raises(millpond.Error, match="transaction"):
        store.transact(outer)
    assert fruit["pear"] == b"3"


def test_a_view_stays_as_it_was_and_cannot_be_written(store, fruit):
    with store.view() as view:
        fruit.clear()
        store.map("later")
        seen = view.map("fruit")
        assert len(seen) == 4 and elsewhere(seen.get, "pear") == b"3" and view.maps() == ["fruit"]
        for call in [seen.clear, seen.popitem, seen.compact, lambda: seen.update(a="b")]:
            with pytest.raises(millpond.ReadOnlyError):
                call()
        with pytest.raises(millpond.NotFoundError):
            view.map("later")
        with pytest.raises(TypeError, match="stays in its process"):
            pickle.dumps(seen)


@pytest.mark.parametrize("kind", ["view", "transaction", "transact"])
def test_nothing_works_after_its_end(store, fruit, kind):
    def begin(session):
        keys = iter(session.map("fruit"))
        next(keys), next(keys)
        return session, session.map("fruit"), keys

    if kind == "transact":
        session, ended, keys = store.transact(begin)
    else:
        with getattr(store, kind)() as session:
            session, ended, keys = begin(session)
    for call in [
        session.maps,
        session.__enter__,
        ended.first,
        ended.clear,
        keys.__next__,
        lambda: ended["pear"],
    ]:
        with pytest.raises(millpond.ClosedError):
            call()

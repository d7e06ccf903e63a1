"""A map agrees with a dict, directly and through transactions and views."""

import os

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

# Few enough that they meet, and with the bytes at which a prefix's end is hard to get right.
keys = st.lists(st.sampled_from(b"\0a\xff"), max_size=3).map(bytes)
values = st.binary(max_size=4) | st.builds(
    bytes.__mul__, st.binary(min_size=1, max_size=1), st.integers(0, 40_000)
)
bounds = st.fixed_dictionaries({}, optional={"prefix": keys, "start": keys, "stop": keys})


def within(model, prefix=b"", start=b"", stop=None):
    return sorted(
        (key, value)
        for key, value in model.items()
        if key.startswith(prefix) and key >= start and (stop is None or key < stop)
    )


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except KeyError:
        return KeyError


class Machine(RuleBasedStateMachine):
    def __init__(self, store):
        super().__init__()
        self.store, self.shared = store, store.map("map", durable=False)
        self.shared.clear()
        # What the rules act on: the shared map, or its form in the open transaction.
        self.map, self.model = self.shared, {}
        self.transaction, self.committed = None, self.model
        self.views = []

    def teardown(self):
        for view, _ in self.views:
            view.close()
        if self.transaction:
            self.transaction.rollback()

    @rule(key=keys, value=values, method=st.sampled_from(["__setitem__", "setdefault", "pop", "get"]))
    def with_key_and_value(self, key, value, method):
        assert getattr(self.map, method)(key, value) == getattr(self.model, method)(key, value)

    @rule(key=keys, method=st.sampled_from(["__getitem__", "__delitem__", "__contains__", "pop"]))
    def with_key(self, key, method):
        assert outcome(getattr(self.map, method), key) == outcome(getattr(self.model, method), key)

    @rule(entries=st.lists(st.tuples(keys, values), max_size=20))
    def update(self, entries):
        self.map.update(entries)
        self.model.update(entries)

    @rule(key=keys, is_right=st.booleans(), new=st.none() | values)
    def compare_and_swap(self, key, is_right, new):
        expected = self.model.get(key) if is_right else b"something else"
        assert self.map.compare_and_swap(key, expected, new) == is_right
        if is_right:
            self.model.pop(key, None)
            self.model.update({} if new is None else {key: new})

    @rule(last=st.booleans())
    def popitem(self, last):
        key = (max if last else min)(self.model, default=None)
        assert outcome(self.map.popitem, last) == (KeyError if key is None else (key, self.model.pop(key)))

    @rule(bounds=bounds)
    def delete_range(self, bounds):
        self.map.delete_range(**bounds) if bounds else self.map.clear()
        for key, _ in within(self.model, **bounds):
            del self.model[key]

    @rule(bounds=bounds, reverse=st.booleans(), wanted=st.lists(keys))
    def read(self, bounds, reverse, wanted):
        for map, model in self.all_maps():
            assert (
                list(map.items(**bounds, reverse=reverse)) == within(model, **bounds)[:: -1 if reverse else 1]
            )
            assert map.get_many(wanted) == [model.get(key) for key in wanted]

    @rule()
    def begin_or_commit(self):
        if self.transaction:
            self.transaction.commit()
            self.transaction, self.map, self.committed = None, self.shared, self.model
        else:
            self.transaction = self.store.transaction(durable=False)
            self.map, self.model = self.transaction.map("map"), dict(self.committed)

    @precondition(lambda self: self.transaction)
    @rule()
    def rollback(self):
        self.transaction.rollback()
        self.transaction, self.map, self.model = None, self.shared, self.committed

    @precondition(lambda self: not self.transaction)
    @rule()
    def compact(self):
        self.map.compact()

    @rule()
    def open_view(self):
        self.views.append((self.store.view(), dict(self.committed)))
        if len(self.views) > 3:
            self.views.pop(1)[0].close()

    def all_maps(self):
        seen = [(view.map("map"), model) for view, model in self.views]
        return [(self.map, self.model), (self.shared, self.committed), *seen]

    @invariant()
    def all_agree(self):
        for map, model in self.all_maps():
            assert list(map.items()) == sorted(model.items())
            assert (len(map), bool(map)) == (len(model), bool(model))


def test_a_map_agrees_with_a_dict(store):
    chosen = settings(
        max_examples=int(os.environ.get("MILLPOND_PYTHON_CASES", "60")),
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(lambda: Machine(store), settings=chosen)

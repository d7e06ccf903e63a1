import pickle
import shelve
from collections.abc import MutableMapping

import pytest

import millpond


def test_a_map_is_a_mutable_mapping_of_bytes(fruit):
    assert isinstance(fruit, MutableMapping)
    fruit["é"] = bytearray(b"5")
    fruit[memoryview(b"")] = ""
    assert (fruit["é".encode()], fruit[""], fruit.get("no"), fruit.get("no", 7)) == (b"5", b"", None, 7)
    del fruit["é"], fruit[""]
    assert fruit == {b"apple": b"1", b"peach": b"2", b"pear": b"3", b"quince": b"4"}
    assert fruit.keys() & {b"pear", b"plum"} == {b"pear"}
    assert (b"pear", b"3") in fruit.items() and b"4" in fruit.values()
    assert list(reversed(fruit.values())) == [b"4", b"3", b"2", b"1"]
    for missing in [fruit.__getitem__, fruit.__delitem__, fruit.pop]:
        with pytest.raises(KeyError, match="plum"):
            missing("plum")


def test_a_shelf_keeps_objects(store):
    with shelve.Shelf(store.map("objects"), writeback=True) as shelf:
        shelf["list"] = [1]
        shelf["list"].append({"two": 2.0})
    assert dict(shelve.Shelf(store.map("objects"))) == {"list": [1, {"two": 2.0}]}


def test_iteration_is_lazy_and_goes_on_beside_writes(store):
    numbers = store.map("numbers", durable=False)
    numbers.update((b"%05d" % n, bytes(100)) for n in range(20_000))
    keys = iter(numbers)
    assert next(keys) == b"00000"
    del numbers[b"19999"]
    numbers[b"z"] = b""
    assert list(keys) == [b"%05d" % n for n in range(1, 19_999)] + [b"z"]
    assert next(keys, None) is None
    for key in reversed(numbers):
        del numbers[key]
    assert not numbers


def test_an_update_that_fails_changes_nothing(fruit):
    before = dict(fruit)
    for bad in [(b"k" * 1025, b""), (b"k", 5), (b"k",)]:
        with pytest.raises((TypeError, ValueError)):
            fruit.update([(b"pear", b"0"), bad])
    assert fruit == before


def test_compaction_gives_space_back_and_keeps_handles(store):
    numbers = store.map("numbers")
    numbers.update((b"%05d" % n, bytes(100)) for n in range(20_000))
    numbers.delete_range(start=b"01000")

    def pages():
        return sum(count for name, count in numbers.stats().items() if name.endswith("_pages"))

    before = pages()
    store.map("numbers").compact()
    assert pages() < before / 5
    assert len(numbers) == numbers.stats()["keys"] == 1000


def test_maps_are_listed_renamed_and_dropped(store, fruit):
    store.map("other")["a"] = "b"
    with pytest.raises(millpond.Error, match="other"):
        store.rename_map("fruit", "other")
    store.rename_map("fruit", "other", replace=True)
    assert store.maps() == ["other"] and store.map("other")["pear"] == b"3"
    other = store.map("other")
    store.drop_map("other")
    for call in [
        lambda: other["pear"],
        lambda: store.map("other", create=False),
        lambda: store.drop_map("other"),
    ]:
        with pytest.raises(millpond.NotFoundError):
            call()
    assert store.maps() == []


@pytest.mark.parametrize("wrong", [5, None, 1.5, [1], ("a",), object()])
def test_a_wrong_type_is_a_type_error(store, fruit, wrong):
    for call in [
        lambda: fruit[wrong],
        lambda: fruit.__setitem__("key", wrong),
        lambda: fruit.__delitem__(wrong),
        lambda: wrong in fruit,
        lambda: fruit.get_many([wrong]),
        lambda: store.map(wrong),
        lambda: store.lock(wrong).acquire(),
        lambda: store.transact(wrong),
        lambda: millpond.open(wrong),
        lambda: fruit.get_many("pear"),
    ]:
        with pytest.raises(TypeError):
            call()


def test_limits_are_errors_that_carry_their_outcome(store, fruit):
    fruit[b"k" * millpond.MAX_KEY_BYTES] = bytes(1 << 20)
    with pytest.raises(ValueError, match="limit"):
        fruit[b"k"] = bytes(millpond.MAX_VALUE_BYTES + 1)
    with pytest.raises(ValueError):
        fruit["\ud800"] = b""
    with pytest.raises(millpond.InvalidError):
        store.map("")
    with pytest.raises(millpond.InvalidError, match="1024") as raised:
        fruit[b"k" * 1025] = b""
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (copy.kind, copy.outcome, copy.retryable) == ("too_large", "not_applied", False)

from random import Random

from leveret.broker.engine.queues.key_index import KEY_BYTES, KeyIndex


def test_it_agrees_with_a_dict_as_it_grows_and_shrinks():
    random, index, expected = Random(0), KeyIndex(4), {}
    keys = [random.randbytes(KEY_BYTES) for _ in range(1500)]
    for share_of_puts in (0.9, 0.1, 0.7, 0):
        for key in random.choices(keys, k=6000):
            if random.random() < share_of_puts:
                expected[key] = random.randbytes(4)
                index.put(key, expected[key])
            else:
                expected.pop(key, None)
                index.remove(key)
        assert [index.get(key) for key in keys] == [expected.get(key) for key in keys]
        assert index.count == len(expected)
    for key in keys:
        index.remove(key)
    assert index.memory_bytes() == 0


def test_a_value_is_not_taken_for_a_key():
    index, first, second = KeyIndex(KEY_BYTES), b"a" * KEY_BYTES, b"b" * KEY_BYTES
    index.put(first, second)
    assert index.get(second) is None
    index.put(second, first)
    assert (index.get(first), index.get(second)) == (second, first)

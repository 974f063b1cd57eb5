import gc
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from structout.kernels import BatchMask, MaskTable


def random_rows(count, words):
    return np.random.default_rng(0).integers(-(2**31), 2**31, (count, words), dtype=np.int32)


@pytest.mark.parametrize("vocab_size", [1, 31, 32, 33, 63, 1000])
def test_row_zero_allows_the_vocabulary_and_no_padding(vocab_size):
    table = MaskTable(vocab_size)
    bits = np.unpackbits(table.rows[0].view(np.uint8), bitorder="little")
    assert bits.tolist() == [1] * vocab_size + [0] * (-vocab_size % 32)
    everything = np.full(table.words, -1, np.int32)
    assert table.add(everything) == 1  # a matcher's row is never taken for the unconstrained one
    assert np.array_equal(table.rows[0], table.rows[1])
    assert (everything == -1).all()


def test_rows_keep_their_numbers_as_the_table_grows():
    table, rows = MaskTable(128, capacity=2), random_rows(50, 4)
    early = table.rows
    assert [table.add(row) for row in rows] == list(range(1, 51))
    assert [table.add(row) for row in np.asfortranarray(rows)] == list(range(1, 51))
    assert np.array_equal(table.rows[1:], rows)
    assert np.array_equal(early, table.rows[:1])
    assert (len(table), table.nbytes) == (51, 51 * 16)


def test_a_row_is_copied_and_cannot_be_changed():
    table, row = MaskTable(32), np.array([5], np.int32)
    number = table.add(row)
    row[0] = 6
    assert table.rows[number, 0] == 5
    with pytest.raises(ValueError, match="read-only"):
        table.rows[number] = 7


def test_rows_with_one_hash_stay_apart(monkeypatch):
    monkeypatch.setattr("structout.core.masks.table.xxh3_64_intdigest", lambda content: 7)
    table, rows = MaskTable(64), random_rows(5, 2)
    assert [table.add(row) for row in [*rows, *rows]] == [1, 2, 3, 4, 5] * 2


def test_threads_agree_on_the_numbers():
    table, rows = MaskTable(64_000, capacity=1), random_rows(300, 2000)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: [table.add(row) for row in rows], range(4)))
    assert all(numbers == results[0] for numbers in results)
    assert np.array_equal(table.rows[results[0]], rows)
    assert len(table) == 301


@pytest.mark.parametrize("row", [np.zeros(3, np.int32), np.zeros(2, np.int64), np.zeros((1, 2), np.int32)])
def test_a_wrong_row_is_refused(row):
    with pytest.raises(ValueError, match="2 words of int32"):
        MaskTable(64).add(row)


def test_a_batch_is_an_array_on_request_and_outlives_its_table():
    table, rows = MaskTable(64), random_rows(2, 2)
    mask = BatchMask(table, [table.add(rows[1]), 0, table.add(rows[0]), 1], failed=(2,))
    del table
    gc.collect()
    expected = np.stack([rows[1], np.full(2, -1, np.int32), rows[0], rows[1]])
    mask.numpy()[:] = 0
    assert np.array_equal(mask.numpy(), expected)
    assert np.array_equal(np.asarray(mask), expected)
    assert mask.numpy().dtype == np.int32
    assert (len(mask), mask.failed) == (4, (2,))
    assert repr(mask) == "BatchMask(rows=4, distinct=3, words=2, failed=(2,))"


@pytest.mark.parametrize("numbers", [[], [40], [7, 3, 90, 3] * 256])
def test_a_pickle_holds_only_the_distinct_rows(numbers):
    table = MaskTable(128_256)
    for row in random_rows(100, table.words):
        table.add(row)
    mask = BatchMask(table, numbers, failed=(0,))
    data = pickle.dumps(mask)
    assert len(data) < len(set(numbers)) * 4 * table.words + 2 * len(numbers) + 400
    for twin in (pickle.loads(data), pickle.loads(pickle.dumps(pickle.loads(data)))):
        assert np.array_equal(twin.numpy(), mask.numpy())
        assert twin.failed == (0,)


def test_importing_loads_nothing_heavy():
    code = "import sys, structout.kernels; sys.exit(bool({'torch', 'numba', 'triton'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True)

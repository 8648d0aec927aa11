"""Columns of more than 2^31 items: `pytest -m large`, on a real GPU. torch checks them where they are."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import warpquet as wq
from support.oracle import written

pytestmark = [pytest.mark.large, pytest.mark.usefixtures("real_gpu")]
COPIES = 130
COUNT = 2**24 - 3


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def read_copies(array):
    return wq.read_parquet([written({"c": array}, compression="zstd")] * COPIES, engine="gpu")["c"]


def assert_repeats(torch, tensor, pattern, step=0):
    """Each copy's share of the tensor is the pattern, plus `step` for each copy before it."""
    expected = torch.tensor(pattern, device="cuda")
    for copy, share in enumerate(torch.from_dlpack(tensor)[: COPIES * len(pattern)].view(COPIES, -1)):
        assert torch.equal(share, expected + copy * step)


def test_rows(torch):
    numbers = (np.arange(COUNT) % 101).astype(np.int8)
    column = read_copies(pa.array(numbers, mask=numbers == 0))
    assert (len(column), column.null_count) == (COPIES * COUNT, COPIES * np.sum(numbers == 0))
    assert len(column) > 2**31
    assert_repeats(torch, column.values, numbers)
    last = np.unpackbits(column.validity.to_numpy(), count=len(column), bitorder="little")[-COUNT:]
    np.testing.assert_array_equal(last, numbers != 0)


@pytest.mark.parametrize("kind", ["list", "string"])
def test_elements_and_bytes(torch, kind):
    items = (np.arange(COUNT) % 23 + 97).astype(np.uint8)
    offsets = np.append(np.arange(0, COUNT, 37), COUNT).astype(np.int32)
    lists = pa.ListArray.from_arrays(offsets, items)
    column = read_copies(
        lists if kind == "list" else pa.StringArray.from_buffers(len(lists), *map(pa.py_buffer, (offsets, items)))
    )
    assert column.type == (pa.large_list(pa.uint8()) if kind == "list" else pa.large_string())
    assert torch.from_dlpack(column.offsets)[-1] == COPIES * COUNT > 2**31
    assert_repeats(torch, column.offsets, offsets[:-1].astype(np.int64), step=COUNT)
    assert_repeats(torch, column.values, items)


def test_one_short_page_of_strings_over_4_gib(torch):
    entry = (np.arange(250_000) % 23 + 97).astype(np.uint8)
    codes = pa.DictionaryArray.from_arrays(np.zeros(20_000, np.int32), [entry.tobytes()])
    column = wq.read_parquet(written({"c": codes}, store_schema=False), engine="gpu")["c"]
    assert column.offsets.to_numpy().tolist() == list(range(0, 20_001 * 250_000, 250_000))
    assert (torch.from_dlpack(column.values).view(20_000, -1) == torch.tensor(entry, device="cuda")).all()


def test_one_chunk_of_strings_over_2_gib(engine):
    from support.corpus import CORPUS

    maps = wq.read_parquet(CORPUS / "parquet-testing/large_string_map.brotli.parquet", engine=engine)["arr"]
    keys = maps.values.field("key")
    assert keys.offsets.to_numpy().tolist() == [0, 2**30, 2**31]
    assert np.all(keys.values.to_numpy() == ord("a"))
    assert maps.values.field("value").to_arrow().to_pylist() == [1, 1]


def test_writing_a_chunk_of_over_2_gib():
    """The huge strings are neighbours, so the first guess puts them all into one page."""
    values = [*map(str, range(3000)), *(letter * 200_000_000 for letter in "abcdefghijkl"), None]
    table, sink = pa.table({"c": pa.array(values, pa.large_string())}), wq.BufferSink()
    wq.write_parquet(table, sink, engine="gpu", row_group_size=len(values))
    assert pq.read_table(pa.BufferReader(sink.getvalue())).equals(table)

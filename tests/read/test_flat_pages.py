"""Pages that one block decodes whole, and where they give way to tiled ones."""

import numpy as np
import pyarrow as pa
import pytest
import warpquet as wq
from support import handmade
from support.arrow_types import every_type
from support.handmade import BYTE_ARRAY, DICTIONARY, OPTIONAL, dictionary_page, ints, page, prefixed, run
from support.kernel_checks.flat import (
    MOST_LEVELS,
    STRING_SHAPES,
    check_runs_of_every_length,
    check_strings_of_every_shape,
)
from support.oracle import assert_reads_like_pyarrow, words, written
from support.simulated import counts, counts_since
from warpquet._tuning import tuning


@pytest.mark.parametrize("longest_run", [2, 9, 17, 70, 5000])
@pytest.mark.parametrize("null_share", [0, 0.3, 0.99, 1])
def test_runs_of_every_length(longest_run, null_share):
    check_runs_of_every_length("gpu", longest_run, null_share, "2.0" if longest_run == 17 else "1.0")


@pytest.mark.parametrize("shape", STRING_SHAPES)
@pytest.mark.parametrize("use_dictionary", [False, True])
def test_strings_of_every_shape(shape, use_dictionary):
    check_strings_of_every_shape("gpu", shape, use_dictionary)


@pytest.mark.usefixtures("simulator")
@pytest.mark.parametrize(("rows", "is_flat"), [(MOST_LEVELS, True), (MOST_LEVELS + 1, False)])
def test_the_longest_flat_page(rows, is_flat):
    rng = np.random.default_rng(0)
    picks = pa.array(rng.integers(0, 50, rows), mask=rng.random(rows) < 0.1)
    file = written({"n": picks, "s": words(rng, 50).take(picks)}, max_rows_per_page=rows, compression="none")
    before = counts("write_flat_values", "write_values")
    assert_reads_like_pyarrow(file, "gpu")
    assert counts_since(before) == {"write_flat_values": is_flat, "write_values": not is_flat}


@pytest.mark.parametrize("use_dictionary", [False, True])
def test_every_type_in_tiled_pages(use_dictionary):
    table = every_type(MOST_LEVELS + 1, 0.3, distinct=300)
    assert_reads_like_pyarrow(written(table, use_dictionary=use_dictionary, max_rows_per_page=10**6), "gpu")


def test_flat_and_tiled_chunks_alternate_in_a_column():
    rng, sink = np.random.default_rng(0), pa.BufferOutputStream()
    picks = pa.array(rng.integers(0, 50, 30_000), mask=rng.random(30_000) < 0.1)
    table = pa.table({"n": picks, "s": words(rng, 50).take(picks), "b": picks.cast(pa.bool_())})
    with pa.parquet.ParquetWriter(sink, table.schema, max_rows_per_page=10**6) as writer:
        for rows in (101, 29_999, 7, 25_001, 3000):
            writer.write_table(table.slice(0, rows))
    assert_reads_like_pyarrow(sink.getvalue().to_pybytes(), "gpu")


@pytest.mark.usefixtures("simulator")
@pytest.mark.parametrize(("narrow_limit", "is_tiled"), [(150_000, False), (50_000, True)])
def test_a_page_of_more_bytes_than_narrow_offsets_reach_is_tiled(monkeypatch, narrow_limit, is_tiled):
    monkeypatch.setattr(tuning, "narrow_limit", narrow_limit)
    strings = pa.array(["x" * 1000, None, "ab"] * 300)
    before = counts("copy_strings")
    column = wq.read_parquet(written({"s": strings}, max_rows_per_page=300), engine="gpu")["s"].to_arrow()
    assert column == strings.cast(pa.large_string())
    assert counts_since(before) == {"copy_strings": is_tiled}


@pytest.mark.parametrize("width", [0, 1, 32])
def test_runs_of_one_value_and_of_none(width):
    """No writer makes these, but they are the most runs that a round can have."""
    picks = [index % 3 % 2 if width else 0 for index in range(7001)]
    runs = b"".join(run(pick, 1, width) + run(0, 0, width) * (index % 5 == 0) for index, pick in enumerate(picks))
    levels = prefixed((run(1, 1) + run(0, 0) + run(0, 2)) * len(picks))
    pages = [dictionary_page(2, ints(5, 6)), page(3 * len(picks), levels + bytes([width]) + runs, DICTIONARY)]
    column = wq.read_parquet(handmade.one_column(pages, 3 * len(picks), repetition=OPTIONAL), engine="gpu")["c"]
    assert column.to_arrow().to_pylist() == [value for pick in picks for value in (5 + pick, None, None)]


def damaged_pages(count):
    """Each is whole but for its last value."""
    numbers, strings = dictionary_page(2, ints(5, 6)), dictionary_page(2, prefixed(b"a") + prefixed(b"bc"))

    def optional(*pages, **options):
        return handmade.one_column(pages, count, repetition=OPTIONAL, **options)

    full = prefixed(run(1, count))
    yield "levels are longer", optional(page(count, b"\xff\0\0\0abc"))
    yield "fewer levels", optional(page(count, prefixed(run(0, count - 1))))
    yield "level is higher", optional(page(count, prefixed(run(0, count - 1) + run(2, 1))))
    yield "as many values", optional(page(count, full + bytes(4 * count - 1)))
    yield "as many values", optional(page(count, full + bytes(count // 8 - 1)), physical=handmade.BOOLEAN)
    yield (
        "as many values",
        optional(page(count, full + prefixed(b"a") * (count - 1) + b"\2\0\0\0a"), physical=BYTE_ARRAY),
    )
    text = full + prefixed(b"a") * (count - 1) + prefixed(b"\xc3")
    yield "UTF-8", optional(page(count, text), physical=BYTE_ARRAY, element={6: 0})
    for entries, physical in [(numbers, handmade.INT32), (strings, BYTE_ARRAY)]:
        for cause, indices in [
            ("as many values", b"\1" + run(1, count - 1)),
            ("outside the dictionary", b"\2" + run(1, count - 1) + run(2, 1)),
            ("outside the dictionary", b"\2" + run(1, count - 1) + handmade.packed_run([3], 2)),
            ("32 bits", b"\x21" + run(1, count, 33)),
        ]:
            yield cause, optional(entries, page(count, full + indices, DICTIONARY), physical=physical)
        empty = dictionary_page(0, b"")
        yield (
            "outside the dictionary",
            optional(empty, page(count, full + b"\0" + run(0, count, 0), DICTIONARY), physical=physical),
        )


@pytest.mark.parametrize("count", [800, MOST_LEVELS + 8], ids=["flat", "tiled"])
def test_both_kinds_of_page_name_the_same_damage(count):
    for cause, file in damaged_pages(count):
        with pytest.raises(wq.CorruptFileError, match=rf'column "c", page \d: .*{cause}'):
            wq.read_parquet(file, engine="gpu")

"""How the GPU engine cuts and batches its work."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import warpquet as wq
from support.arrow_types import NESTED_TYPES, every_type
from support.oracle import assert_reads_like_pyarrow, mixed_table, random_array, words, written
from support.simulated import counts, counts_since


@pytest.mark.usefixtures("small_waves")
@pytest.mark.parametrize("codec", ["none", "zstd", "brotli"])
def test_chunks_are_cut_between_pages(codec):
    rng, table = np.random.default_rng(0), every_type(6000, 0.2, distinct=500)
    for index, kind in enumerate(NESTED_TYPES):
        table = table.append_column(str(index), random_array(rng, kind, 6000, 0.2))
    file = written(table, compression=codec, max_rows_per_page=900, row_group_size=5000)
    assert assert_reads_like_pyarrow(file, "gpu").stats.waves > 30


@pytest.mark.usefixtures("small_waves")
@pytest.mark.parametrize("step", [1, -1], ids=["growing", "shrinking"])
def test_sizes_that_defy_the_estimate(step):
    lengths = (np.arange(3000) ** 3 // 30_000_000)[::step]
    columns = {"s": ["x" * n for n in lengths], "l": [[True, None][: n % 3] * (n // 9) for n in lengths]}
    assert_reads_like_pyarrow(written(columns, max_rows_per_page=50, use_dictionary=False), "gpu")


@pytest.mark.parametrize("codec", ["none", "zstd"])
def test_chunks_larger_than_a_slot(tmp_path, codec):
    rng = np.random.default_rng(0)
    columns = {"small": np.zeros(400_000, np.int8), "large": rng.random(400_000), "more": rng.random(400_000, "f")}
    pq.write_table(pa.table(columns), tmp_path / "f", compression=codec)
    assert_reads_like_pyarrow(tmp_path / "f", "gpu")


@pytest.mark.parametrize("codec", ["none", "zstd"])
def test_workers_that_load_find_headers_on_both_sides_of_their_slots(tmp_path, codec):
    """Each chunk takes two slots. The footer's counts show that the pages are tiny, so the workers load them."""
    rng = np.random.default_rng(0)
    columns = {f"c{index}": rng.integers(0, 1 << 62, 135_000) for index in range(8)}
    options = {"use_dictionary": False, "max_rows_per_page": 901, "compression": codec}
    pq.write_table(pa.table(columns), tmp_path / "f", **options)
    assert assert_reads_like_pyarrow(tmp_path / "f", "gpu").stats.waves > 1


def test_a_thousand_string_columns_take_no_more_launches_than_ten():
    def launches(count):
        rng = np.random.default_rng(0)
        file = written({f"s{index}": words(rng, 20) for index in range(count)})
        return assert_reads_like_pyarrow(file, "gpu").stats.kernel_launches

    assert launches(1000) == launches(10)


@pytest.mark.usefixtures("simulator")
@pytest.mark.parametrize("engine", ["gpu", "auto"])
@pytest.mark.parametrize(("columns", "waits"), [(["id", "price"], 1), (None, 2)])
def test_a_small_read_uploads_once_for_each_wait(engine, columns, waits):
    file = written(mixed_table(10_000), compression="zstd")
    before = counts("launches", "waits", "uploads")
    stats = wq.read_parquet(file, engine=engine, columns=columns).stats
    assert counts_since(before) == {"launches": stats.kernel_launches, "waits": waits, "uploads": waits}
    assert stats.host_waits == waits
    assert (stats.host_decompressed_pages > 0) == (engine == "auto")


def test_a_column_of_the_null_type_needs_no_kernel():
    table = assert_reads_like_pyarrow(written({"c": pa.nulls(3_000_000)}, compression="zstd"), "gpu")
    assert (table.stats.kernel_launches, table.nbytes) == (0, 0)


@pytest.mark.usefixtures("small_waves")
def test_damage_in_a_late_wave_names_its_page():
    file = bytearray(written({"n": np.arange(50_000)}, use_dictionary=False, row_group_size=5000, compression="zstd"))
    chunk = pq.read_metadata(pa.BufferReader(bytes(file))).row_group(7).column(0)
    file[chunk.data_page_offset + chunk.total_compressed_size - 1] = 0
    in_use = wq.memory_info().device_bytes_in_use
    with pytest.raises(wq.CorruptFileError, match='row group 7, column "n", page 0: the ZSTD data is damaged'):
        wq.read_parquet(file, engine="gpu")
    assert wq.memory_info().device_bytes_in_use <= in_use


@pytest.mark.usefixtures("small_waves")
def test_reads_run_side_by_side(engine):
    files = [written(mixed_table(3000, seed), max_rows_per_page=500) for seed in range(12)]
    with ThreadPoolExecutor(6) as pool:
        assert len(list(pool.map(lambda file: assert_reads_like_pyarrow(file, engine), files))) == 12

"""A few calls that reach every kernel, short enough for `compute-sanitizer pytest tests/test_every_kernel.py`."""

import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from support import text
from support.kernel_checks import compress, decode, decompress, encode, flat, measure, select, validate, zstd
from support.oracle import assert_reads_like_pyarrow, mixed_table, written
from support.readers import assert_like_pyarrows_file, placed, write
from support.simulated import counts, counts_since, is_simulated
from warpquet._tuning import tuning

KERNELS = Path(__file__).parents[1] / "kernels"


def reach_decode(_, monkeypatch):
    decode.check_every_flat_type("gpu", 2049, 0.3, True)
    decode.check_every_nested_type("gpu", 2049, 0.25, {})
    decode.check_fixed_size_lists("gpu", pa.string(), 0.3)
    decode.check_read_dictionary_on_any_encoding("gpu", {})
    decode.check_runs_of_mixed_lengths("gpu", 12)
    decode.check_large_pages_of_plain_strings("gpu", "prefix-like", pa.binary_view())
    decode.check_large_pages_of_plain_strings("gpu", "short", pa.binary())
    decode.check_alp_vectors_of_every_shape("gpu", np.float32, 5, 2500)
    decode.check_alp_vectors_of_every_shape("gpu", np.float64, 12, 9000)
    for encoding in decode.TYPES:
        decode.check_each_encoding_on_its_types("gpu", encoding, 5000, 0.4, "2.0")
    monkeypatch.setattr(tuning, "wave_bytes", 20_000)
    assert assert_reads_like_pyarrow(written(mixed_table(2500)), "gpu").stats.waves > 1


def reach_flat(*_):
    decode.check_every_flat_type("gpu", 2049, 0.3, True)
    decode.check_every_flat_type("gpu", 2049, 0.3, False)
    flat.check_runs_of_every_length("gpu", 9, 0.3, "1.0")
    flat.check_strings_of_every_shape("gpu", "mixed", False)


def reach_decompress(*_):
    for codec in decompress.CODECS:
        decompress.check_streams_of_many_sizes(codec, "text")
        decompress.check_many_small_pages(codec)
        decompress.check_streams_that_do_not_fit_their_page("gpu", codec, 3000)
    decompress.check_a_large_snappy_page_may_copy_across_fragments("gpu")
    zstd.check_every_block_literal_and_table_mode()


def reach_validate(*_):
    for layout in text.LAYOUTS:
        validate.check_text_of_every_script_and_length("gpu", layout, None)


def reach_compute(*_):
    select.check_take_of_every_type_across_tiles("cuda")
    select.check_long_and_empty_extents("cuda")
    select.check_every_type_sliced_and_chunked("cuda", 0.3)
    select.check_tensors_that_numpy_cannot_make("cuda")
    select.check_a_matrix_of_mixed_columns("cuda", 70, 33)
    select.check_ragged_lists_are_padded("cuda", "left", 4)
    select.check_comparisons_and_large_sets("cuda", pa.binary())
    select.check_types_widen_without_loss("cuda", pa.time32("ms"), pa.time64("ns"), pa.time64("ns"))


def reach_measure(tmp_path, monkeypatch):
    measure.check_folders_are_pyarrows("gpu", tmp_path, monkeypatch)
    monkeypatch.setattr(tuning, "row_group_bytes", 20_000)
    table = mixed_table(2500)
    table = table.append_column("codes", table["name"].dictionary_encode())
    assert_like_pyarrows_file(write(placed(table, "gpu"), "gpu"), table)


def reach_encode(*_):
    encode.check_mixed_encodings_give_the_same_bytes_again()


def reach_compress(*_):
    for codec in ("snappy", "lz4", "zstd"):
        compress.check_pages_of_every_shape_together(codec)


@pytest.mark.parametrize("family", sorted({path.parent.name for path in KERNELS.glob("*/*.cu")}))
def test_every_kernel(family, tmp_path, monkeypatch):
    sources = "".join(map(Path.read_text, (KERNELS / family).glob("*.cu")))
    names = re.findall(r"^(?!DEVICE)\S+ (\w+)\(const (?:Batch|Pull)", sources, re.MULTILINE)
    assert names
    before = counts(*names) if is_simulated() else None
    globals()[f"reach_{family}"](tmp_path, monkeypatch)
    if before is not None:
        assert [name for name, count in counts_since(before).items() if count == 0] == []

"""A few reads that reach every kernel, short enough for `compute-sanitizer pytest tests/test_every_kernel.py`."""

import re
from pathlib import Path

import pyarrow as pa
import test_codecs
import test_dictionaries
import test_encodings
import test_nested
import test_types
import test_zstd
from simulated import counts, counts_since, is_simulated

SOURCES = "".join(path.read_text() for path in Path(__file__).parents[1].glob("kernels/*/*.cu"))
KERNELS = re.findall(r"^(?:KERNEL\(\w+\)|DECOMPRESSOR) (\w+)", SOURCES, re.MULTILINE)


def test_every_kernel():
    before = counts(*KERNELS) if is_simulated() else None
    test_types.test_every_flat_type("gpu", 2049, 0.3, True)
    test_nested.test_every_nested_type("gpu", 2049, 0.25, {})
    test_nested.test_fixed_size_lists("gpu", pa.string(), 0.3)
    test_dictionaries.test_read_dictionary_on_any_encoding("gpu", {})
    test_encodings.test_runs_of_mixed_lengths("gpu", 12)
    test_encodings.test_large_pages_of_plain_strings("gpu", "prefix-like", pa.binary())
    for encoding in test_encodings.TYPES:
        test_encodings.test_each_encoding_on_its_types("gpu", encoding, 5000, 0.4, "2.0")
    for codec in test_codecs.CODECS:
        test_codecs.test_streams_of_many_sizes(codec, "text")
        test_codecs.test_streams_that_do_not_fit_their_page("gpu", codec, 3000)
    test_codecs.test_a_large_snappy_page_may_copy_across_fragments("gpu")
    test_zstd.test_every_block_literal_and_table_mode()
    if before is not None:
        assert len(KERNELS) > 40
        assert [name for name, count in counts_since(before).items() if count == 0] == []

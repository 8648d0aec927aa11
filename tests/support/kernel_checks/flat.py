"""Checks that reach the kernels of flat pages."""

import numpy as np
import pyarrow as pa

from support.oracle import assert_reads_like_pyarrow, words, written

MOST_LEVELS = 24_576


def check_runs_of_every_length(engine, longest_run, null_share, version, rows=MOST_LEVELS + 777):
    """Short runs take several rounds of the chain. The second page starts within a word of each bitmap."""
    rng = np.random.default_rng(longest_run)

    def in_runs(values):
        return np.repeat(values, rng.integers(longest_run // 2, longest_run + 1, len(values)))[:rows]

    num_runs = rows // (longest_run // 2) + 1
    codes, mask = in_runs(rng.integers(0, 600, num_runs)), in_runs(rng.random(num_runs) < null_share)
    columns = {
        "byte": pa.array(codes.astype("i1"), mask=mask),
        "long": pa.array(codes * 10**15, mask=rng.random(rows) < null_share),
        "boolean": pa.array(codes % 3 == 0, mask=mask),
        "string": words(rng, 600).take(pa.array(codes, mask=mask)),
    }
    options = {"max_rows_per_page": MOST_LEVELS - 3, "data_page_version": version, "compression": "none"}
    assert_reads_like_pyarrow(written(columns, **options), engine)


STRING_SHAPES = {
    "short": lambda rng: words(rng, 9000),
    "empty": lambda rng: [b""] * 9000 + [b"a"] + [b"", b"", b"bc"] * 900,
    "long": lambda rng: [b"x" * size for size in (255, 256, 0, 256, 65_535, 65_536, 0, 70_000, 1)],
    "zeros": lambda rng: [bytes(size) + b"x" * (size % 3) for size in rng.integers(0, 300, 900)],
    "prefix-like": lambda rng: [b"\4\0\0\0" * size + b"x" for size in rng.integers(0, 40, 2000)],
    "mixed": lambda rng: [[b"text" * (n % 9), b"\1\0\0\0x", None][(n % 997 == 0) + (n % 5 == 0)] for n in range(9000)],
}


def check_strings_of_every_shape(engine, shape, use_dictionary):
    """All but the short ones defeat some guesses of where a string begins."""
    values = pa.array(STRING_SHAPES[shape](np.random.default_rng(0))).cast(pa.binary())
    columns = {"binary": values, "large": values.cast(pa.large_string())}
    assert_reads_like_pyarrow(written(columns, use_dictionary=use_dictionary, compression="none"), engine)

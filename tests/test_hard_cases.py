import zlib

import numpy as np
import pytest
from hard_cases import MAKERS
from oracle import assert_reads_like_pyarrow


@pytest.mark.parametrize("maker", MAKERS, ids=lambda maker: maker.__name__)
def test_hard_case(tmp_path, maker):
    """Filters are not applied."""
    path = tmp_path / "case.parquet"
    case = maker(path, np.random.default_rng(zlib.crc32(maker.__name__.encode())))
    for engine in ("gpu", "cpu"):
        assert_reads_like_pyarrow(path, engine, columns=case.columns)

"""A short run of `fuzz.py`."""

import collections

import fuzz
import pytest
from damage import joined
from oracle import assert_reads_like_pyarrow, mixed_table, written


def test_a_file_that_is_put_together_undamaged_reads_as_before():
    for file in fuzz.table_files():
        whole = joined(*fuzz.Parts.of(file).laid_out())
        assert fuzz.difference(fuzz.read(whole, "cpu"), fuzz.read(file, "cpu")) is None


@pytest.mark.parametrize(("engine", "count"), [("gpu", 1000), ("cpu", 3000)])
def test_damaged_files_end_in_an_error_or_a_valid_table(monkeypatch, capfd, engine, count):
    monkeypatch.setenv("WARPQUET_SIM_MEMORY", "200000000")
    outcomes = collections.Counter(fuzz.try_input(number, engine) for number in range(count))
    assert count / 4 < outcomes["CorruptFileError"] < count * 3 / 4
    assert capfd.readouterr().err == ""
    assert_reads_like_pyarrow(written(mixed_table(100)), engine)

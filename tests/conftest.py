import ctypes

import pytest

import warpquet as wq
from warpquet import _read


def pytest_sessionstart():
    """Without this, the suite could test the CPU engine alone by accident."""
    try:
        wq.warm_up("cuda", wait=True)
    except wq.DeviceError as error:
        pytest.exit(f"{error}\nThe tests need a GPU, or `tests/simulator/run pytest`.", returncode=1)


@pytest.fixture(params=["gpu", "cpu"])
def engine(request):
    return request.param


@pytest.fixture
def small_waves(monkeypatch):
    monkeypatch.setattr(_read, "WAVE_BYTES", 20_000)


def is_simulated():
    return any("simulator" in value for _, value in wq._native.describe())


@pytest.fixture
def simulator():
    """Gives the simulator's count of "launches", "waits", "uploads", or one kernel's launches."""
    if not is_simulated():
        pytest.skip("needs the simulator")
    count = ctypes.CDLL("libcuda.so").warpquet_sim_count
    count.restype = ctypes.c_uint64
    return lambda what: count(what.encode())


@pytest.fixture
def real_gpu():
    if is_simulated():
        pytest.skip("needs a real GPU")

import pytest

from oarlock.engines import select_engines


@pytest.fixture(scope="session")
def device_options(torch_device):
    return {"engine": "torch", "device": torch_device, "warm_up": False}


@pytest.fixture(scope="session")
def engine(torch_device):
    return select_engines("torch", torch_device).preferred


@pytest.fixture
def gpu_only(torch_device):
    if torch_device == "cpu":
        pytest.skip("needs a GPU; `make test-gpu` runs it")

import pytest
from hypothesis import HealthCheck, settings

from gpu_seg.backends import get_backend

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=20,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")

pytest_plugins = ["tests.helpers.fixtures", "tests.helpers.experiment"]

CUDA = [
    pytest.param("emulated", marks=pytest.mark.emulated),
    pytest.param("cuda", marks=pytest.mark.gpu),
]


def pytest_collection_modifyitems(config, items):
    on_gpu = [item for item in items if item.get_closest_marker("gpu")]
    if on_gpu and config.option.markexpr != "gpu" and get_backend().name != "cuda":
        config.hook.pytest_deselected(items=on_gpu)
        items[:] = [item for item in items if item not in on_gpu]


def _start(name):
    if name == "emulated":
        from tests.emulator import emulated_backend

        return emulated_backend()
    return get_backend(name)


@pytest.fixture(scope="session", params=CUDA)
def cuda(request):
    """The CUDA back end, on the emulator and on a real GPU."""
    return _start(request.param)


@pytest.fixture(scope="session", params=["cpu", *CUDA])
def compiled(request):
    return _start(request.param)


@pytest.fixture(scope="session", params=["reference", "cpu", *CUDA])
def backend(request):
    """Every provider of the stages, for answers that are known without any of them."""
    return _start(request.param)

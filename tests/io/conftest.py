import pytest

from gpu_seg.io.field_reader import close_all


@pytest.fixture(autouse=True)
def _close_files():
    yield
    close_all()

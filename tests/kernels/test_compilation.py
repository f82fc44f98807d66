import os
import subprocess
import sys


def test_kernels_run_where_no_cache_can_be_written():
    """Numba's one permitted locator has no directory, as in a read-only install and home."""
    environment = os.environ | {
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
        "NUMBA_CACHE_DIR": "",
    }
    code = (
        "import numpy as np; from gpu_seg.backends import get_backend;"
        "print(get_backend('cpu').encode_runs(np.array([[[1, 0, 2, 2]]], np.int32)).shape[0])"
    )
    output = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert output == "2\n"

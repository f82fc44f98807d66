import json
import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack

import numpy as np
import pytest
from distributed import Client, LocalCluster, get_task_stream

import gpu_seg
from gpu_seg.pipeline import cluster as cluster_module
from gpu_seg.pipeline.progress import Progress
from tests.helpers import results
from tests.helpers.files import write_ome_tiff
from tests.helpers.results import assert_identical

pytestmark = pytest.mark.xdist_group("cluster")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A real scheduler and two worker processes without a GPU, on loopback."""
    directory = tmp_path_factory.mktemp("cluster")
    common = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    common.append(f"--scheduler-file={directory / 'scheduler.json'}")
    with ExitStack() as stack:

        def start(*arguments):
            process = subprocess.Popen(
                [sys.executable, "-m", "dask", *arguments, *common],
                stderr=subprocess.DEVNULL,
                env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        start("scheduler", "--port=0")
        processes = [start("worker", "--nthreads=1", "--no-nanny") for _ in range(2)]
        with Client(scheduler_file=directory / "scheduler.json", set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
            address = json.loads((directory / "scheduler.json").read_text())["address"]
            yield client, address, processes


def test_run_takes_a_client(cluster, slide, result, field, tmp_path):
    client, _, _ = cluster
    with get_task_stream(client) as tasks:
        outcomes = gpu_seg.run([slide, field], tmp_path / "out", probes="FITC", client=client)
    assert [outcome.status for outcome in outcomes] == ["done", "done"]
    assert_identical(tmp_path / "out" / "slide", result)
    assert len({task["worker"] for task in tasks.data}) == 2


def test_a_worker_without_a_gpu_gives_one_message(cluster, field, tmp_path):
    process = results.run_command(
        "run", field, "-o", tmp_path, "--backend=cuda", "--scheduler", cluster[1]
    )
    assert process.returncode == 1
    assert process.stderr.count("--backend cpu") == 1


def test_run_survives_a_killed_worker(cluster, slide, result, tmp_path):
    _, address, processes = cluster
    command = [*results.COMMAND, "run", slide, "-o", tmp_path, "--probes=FITC"]
    with subprocess.Popen([*command, "--scheduler", address]) as run:
        while run.poll() is None and not any(tmp_path.glob(".gpu-seg/work/*/block-*.arrow")):
            time.sleep(0.002)
        processes[0].kill()
        assert not (tmp_path / "slide").exists()
        assert run.wait(timeout=300) == 0
    assert_identical(tmp_path / "slide", result)


def test_a_wrong_address_is_named(field, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster_module, "CONNECT_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(gpu_seg.GpuSegError, match=f"no Dask scheduler answers at {address}"):
            gpu_seg.run(field, tmp_path, scheduler=address)


@pytest.fixture
def local_client():
    """A scheduler in this process, with no worker yet."""
    options = {"processes": False, "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
    with (
        LocalCluster(n_workers=0, threads_per_worker=1, **options) as local,
        Client(local, set_as_default=False) as client,
    ):
        yield client


def test_cluster_without_workers_gets_a_message_and_runs_once_one_joins(
    local_client, field, tmp_path
):
    messages = []

    class StartWorker(Progress):
        def tell(self, note):
            messages.append(note)
            local_client.cluster.scale(1)

    (outcome,) = gpu_seg.run(field, tmp_path / "out", client=local_client, progress=StartWorker())
    assert outcome.status == "done"
    assert "no worker" in messages[0]
    assert "dask worker" in messages[0]


def test_worker_of_another_release_is_refused(local_client, field, tmp_path, monkeypatch):
    local_client.cluster.scale(1)
    monkeypatch.setattr(cluster_module, "__version__", "9.9")
    with pytest.raises(gpu_seg.BackendError, match=r"release 0\.\S+, and this process has 9\.9"):
        gpu_seg.run(field, tmp_path / "out", client=local_client)


def test_input_above_the_workers_memory_fails_alone(local_client, field, tmp_path, monkeypatch):
    local_client.cluster.scale(1)
    local_client.wait_for_workers(1)
    (worker,) = local_client.scheduler_info()["workers"].values()
    monkeypatch.setattr(cluster_module, "USABLE_MEMORY_FRACTION", 500_000 / worker["memory_limit"])
    large = write_ome_tiff(tmp_path / "large.ome.tif", np.ones((2, 700, 700), np.uint16))
    with pytest.raises(gpu_seg.BatchError, match="raise the limit") as caught:
        gpu_seg.run([large, field], tmp_path / "out", client=local_client)
    assert [outcome.status for outcome in caught.value.outcomes] == ["failed", "done"]


def test_local_worker_processes_give_the_same_result(slide, result, field, tmp_path):
    outcomes = gpu_seg.run([slide, field], tmp_path / "out", probes="FITC", processes=2)
    assert [outcome.status for outcome in outcomes] == ["done", "done"]
    assert_identical(tmp_path / "out" / "slide", result)

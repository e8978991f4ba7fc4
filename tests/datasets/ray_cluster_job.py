"""The jobs that test_ray.py runs in Ray's environment, inside a network namespace."""

import os
import socket
import subprocess
import sys
import tempfile

import psutil
from ray.cluster_utils import Cluster

from oarlock.datasets import run_dataset

NODE_OPTIONS = {"num_cpus": 1, "num_gpus": 0, "object_store_memory": 200 << 20}


def main():
    cluster = Cluster(initialize_head=True, head_node_args=NODE_OPTIONS | {"include_dashboard": False})
    worker_node = cluster.add_node(**NODE_OPTIONS)
    cluster.wait_for_nodes()

    def kill_worker_node(completed_count, total_count):
        if completed_count > total_count // 5 and worker_node in cluster.worker_nodes:
            raylet = psutil.Process(worker_node.all_processes["raylet"][0].process.pid)
            if actors := [
                child for child in raylet.children(recursive=True) if "MapWorker" in " ".join(child.cmdline())
            ]:
                for actor in actors:
                    actor.kill()
                cluster.remove_node(worker_node, allow_graceful=False)
                print(f"killed a node that had an actor, at row {completed_count} of {total_count}", flush=True)
                assert completed_count < total_count // 2

    try:
        run_dataset("model", "in.parquet", "ray.parquet", ray=cluster.address, progress=kill_worker_node)
        command = [sys.executable, "-m", "oarlock.cli", "run", "model", "-i", "in.txt", "--ray", cluster.address]
        assert subprocess.run([*command, "-o", "ray.jsonl"]).returncode == 3

        # The fake engine needs CUDA_VISIBLE_DEVICES, which Ray sets only in an actor that reserved a GPU.
        gpu_command = [*command, "-o", "ray_gpu.jsonl", "--device", "cuda:1"]
        environment = os.environ | {"OARLOCK_PLUGINS": "tests.datasets.fake_gpu_plugin"}
        assert "has no GPU" in subprocess.run(gpu_command, env=environment, capture_output=True, text=True).stderr
        cluster.add_node(**NODE_OPTIONS | {"num_gpus": 1})
        cluster.wait_for_nodes()
        assert subprocess.run(gpu_command, env=environment).returncode == 3
    finally:
        cluster.shutdown()


if __name__ == "__main__":
    if [name for _, name in socket.if_nameindex() if psutil.net_if_stats()[name].isup] != ["lo"]:
        sys.exit("this starts Ray, so it runs only in a network namespace that has nothing but loopback")
    with tempfile.TemporaryDirectory() as directory:  # a short path, for Ray's sockets
        os.environ["RAY_TMPDIR"] = directory
        os.environ.pop("CUDA_VISIBLE_DEVICES", None)
        main()

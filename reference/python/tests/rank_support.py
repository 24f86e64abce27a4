"""Running a function on several gloo ranks, on loopback only."""

import multiprocessing
import os
import pickle
import tempfile
import uuid
from datetime import timedelta
from pathlib import Path

from cli_support import server

# PyTorch is slow to import, so the ranks are forked from one process that has done so.
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["pulsepack.dcp", "torch.distributed.fsdp", "transformers.trainer", "pytest"])


def new_bucket():
    """The URL of an empty place in MinIO."""
    return f"s3://pulsepack-test/{uuid.uuid4().hex}?endpoint={server('PULSEPACK_TEST_MINIO')}"


def _run_rank(rank, count, folder, function, arguments):
    import torch
    import torch.distributed as dist

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/meet", timedelta(seconds=60), count, rank)
    Path(folder, str(rank)).write_bytes(pickle.dumps(function(rank, *arguments)))
    os._exit(0)


def on_ranks(count, function, *arguments, killed=None):
    """What `function(rank, *arguments)` returned on each rank but the killed one."""
    with tempfile.TemporaryDirectory() as folder:
        ranks = [
            _CONTEXT.Process(target=_run_rank, args=(rank, count, folder, function, arguments))
            for rank in range(count)
        ]
        try:
            for process in ranks:
                process.start()
            for process in ranks:
                process.join(120)
            assert [process.exitcode for process in ranks] == [-9 * (rank == killed) for rank in range(count)]
        finally:
            for process in ranks:
                if process.is_alive():
                    process.kill()
        return [pickle.loads(Path(folder, str(rank)).read_bytes()) for rank in range(count) if rank != killed]

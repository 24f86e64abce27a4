"""Saves an FSDP2 run of SmolLM2-135M to MinIO, with pulsepack.dcp and with DCP's own writer and `publish`.

Run it through tools/with-servers. It needs PyTorch and transformers, and trains on random tokens.
"""

import argparse
import logging
import os
import shutil
import statistics
import subprocess
import tempfile
import time
import uuid
from pathlib import Path
from typing import Any

import pulsepack
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import transformers
from pulsepack.dcp import Reader, Writer
from safetensors.torch import load_file
from torch.distributed.checkpoint.state_dict import get_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WAYS = ["files, then publish", "files, then publish --base", "Writer", "Writer, no copy"]


def say(text: str) -> None:
    if dist.get_rank() == 0:
        print(text, flush=True)


def store_at(prefix: str, name: str) -> str:
    return f"s3://pulsepack-test/{prefix}/{name}?endpoint={os.environ['PULSEPACK_TEST_MINIO']}"


def sharded_model(options: argparse.Namespace) -> Any:
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(
        MODEL, dtype=getattr(torch, options.dtype), num_hidden_layers=options.layers
    )
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    for layer in model.model.layers:
        fully_shard(layer, mesh=mesh)
    return fully_shard(model, mesh=mesh)


def state_of(model: Any, optimizer: Any) -> dict[str, Any]:
    return dict(zip(["model", "optim"], get_state_dict(model, optimizer), strict=True))


def train(model: Any, optimizer: Any, step: int) -> None:
    seeded = torch.Generator().manual_seed(1000 * step + dist.get_rank())
    tokens = torch.randint(model.config.vocab_size, (1, 16), generator=seeded)
    model(tokens, labels=tokens).loss.backward()
    optimizer.step()
    optimizer.zero_grad()


def save(way: str, is_async: bool, state: Any, store: str, folder: Path, step: int) -> tuple[float, float]:
    """The seconds until DCP's call returns, and until the step is in the bucket."""
    dist.barrier()
    start = time.perf_counter()
    uses_files = way.startswith("files")
    writer = (
        dcp.FileSystemWriter(folder / str(step))
        if uses_files
        else Writer(store, step, keep_copy=way == "Writer")
    )
    saving: Any = (dcp.async_save if is_async else dcp.save)(state, storage_writer=writer)
    blocked = time.perf_counter() - start
    if is_async:
        saving.result()
    if uses_files and dist.get_rank() == 0:
        base = ["--base", str(folder / str(step - 1))] if step and way.endswith("--base") else []
        command = ["pulsepack", "publish", store, str(folder / str(step)), "--step", str(step), "--quiet"]
        subprocess.run([*command, *base], check=True, stdout=subprocess.DEVNULL)
    dist.barrier()
    return blocked, time.perf_counter() - start


def measure_saves(options: argparse.Namespace, prefix: str, scratch: Path) -> None:
    say("| Way | Call | Blocked, s | In the bucket, s | Delta, MB | First save, s |")
    say("|---|---|--:|--:|--:|--:|")
    for number, way in enumerate(WAYS):
        for is_async in False, True:
            model = sharded_model(options)
            optimizer = torch.optim.AdamW(model.parameters(), lr=1e-6)
            store, folder = store_at(prefix, f"{number}-{is_async}"), scratch / f"{number}-{is_async}"
            times = []
            for step in range(options.saves + 1):
                train(model, optimizer, step)
                times.append(save(way, is_async, state_of(model, optimizer), store, folder, step))
                if dist.get_rank() == 0:
                    shutil.rmtree(folder / str(step - 1), ignore_errors=True)
            Writer(store).close()
            blocked, stored = map(statistics.median, zip(*times[1:], strict=True))
            size = statistics.median(sum(it.delta_sizes.values()) for it in pulsepack.log(store)[1:])
            call = "async_save" if is_async else "save"
            say(f"| {way} | {call} | {blocked:.2f} | {stored:.2f} | {size / 1e6:,.0f} | {times[0][1]:.2f} |")
    say(f"\nThe state has {pulsepack.log(store)[-1].size:,} bytes.")


def measure_load(options: argparse.Namespace, prefix: str, _: Path) -> None:
    model = sharded_model(options)
    state = state_of(model, torch.optim.AdamW(model.parameters(), lr=1e-6))
    dist.barrier()
    start = time.perf_counter()
    reader = Reader(store_at(prefix, f"{WAYS.index('Writer')}-False"))
    dcp.load(state, storage_reader=reader)
    seconds, fetched = time.perf_counter() - start, [0] * dist.get_world_size()
    dist.all_gather_object(fetched, reader.fetched_bytes)
    shares = ", ".join(f"{it / 1e6:,.0f}" for it in fetched)
    say(f"Loading on {len(fetched)}: {seconds:.2f} s, with {shares} MB fetched.")


def measure_sizes(options: argparse.Namespace, prefix: str, _: Path) -> None:
    options.dtype, options.layers = "bfloat16", 30
    model = sharded_model(options)
    ours, plain = store_at(prefix, "sizes"), store_at(prefix, "safetensors")
    for step, path in enumerate(sorted(options.run.glob("*/model.safetensors"))):
        weights = load_file(path)
        for name, parameter in model.named_parameters():
            parameter.detach().to_local().copy_(weights[name].chunk(dist.get_world_size())[dist.get_rank()])
        dcp.save({"model": model, "step": step}, storage_writer=Writer(ours, step))
        if dist.get_rank() == 0:
            pulsepack.archive(plain, path.parent, step=step)
    for pair in zip(pulsepack.log(ours), pulsepack.log(plain), strict=True) if dist.get_rank() == 0 else ():
        sizes = [(it.anchor_size or 0) + sum(it.delta_sizes.values()) for it in pair]
        say(
            f"Step {pair[0].step}: {sizes[0]:,} bytes, and {sizes[1]:,} as safetensors: "
            f"{sizes[0] / sizes[1]:.3f}"
        )


def run_rank(
    rank: int, count: int, job: Any, options: argparse.Namespace, prefix: str, scratch: Path
) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    logging.getLogger("pulsepack").setLevel(logging.ERROR)
    dist.init_process_group("gloo", f"file://{scratch}/meet", world_size=count, rank=rank)
    job(options, prefix, scratch)
    dist.barrier()
    dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dtype", choices=["bfloat16", "float32"], default="bfloat16")
    parser.add_argument("--layers", type=int, default=30)
    parser.add_argument("--saves", type=int, default=3, help="after the first, which is not timed")
    parser.add_argument(
        "--run", type=Path, help="measures sizes instead, on this folder of the model's steps"
    )
    options, prefix = parser.parse_args(), uuid.uuid4().hex
    jobs = [(2, measure_sizes)] if options.run else [(2, measure_saves), *((n, measure_load) for n in (1, 3))]
    for count, job in jobs:
        with tempfile.TemporaryDirectory() as scratch:
            torch.multiprocessing.spawn(run_rank, (count, job, options, prefix, Path(scratch)), count)


if __name__ == "__main__":
    main()

"""Measures what PyTorch achieves on the work that Keel does. Prints one JSON object."""

import argparse
import ctypes
import io
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F

from common import ARCHS
from models import Vrwkv, Vrwkv4
from vmamba import VMamba


def keep_freed_memory() -> None:
    """Without this, page faults make PyTorch look slower than it is."""
    trim_threshold, mmap_max = -1, -4
    libc = ctypes.CDLL("libc.so.6")
    libc.mallopt(trim_threshold, 2**31 - 1)
    libc.mallopt(mmap_max, 0)


def let_inductor_vectorise() -> None:
    """conda-forge's torch.compile fails its own SIMD probe and silently emits scalar code."""
    from torch._inductor import config

    for sleef in Path(sys.prefix, "lib").glob("libsleef.so"):
        ctypes.CDLL(str(sleef), mode=ctypes.RTLD_GLOBAL)
        config.cpp.vec_isa_ok = True


def mend_loop_splitting() -> None:
    """Inductor 2.10 splits some fused loops of VRWKV7 into unlike shapes, and then fails. Those stay as they were."""
    from torch._inductor.codegen.cpp import CppScheduling

    split = CppScheduling.try_loop_split

    def split_or_undo(self: Any, nodes: list[Any]) -> Any:
        before = [dict(vars(node)) for node in nodes]
        result = split(self, nodes)
        if len({node.group for node in result}) > len({state["group"] for state in before}):
            for node, state in zip(nodes, before, strict=True):
                node.__dict__ = state
        return result

    CppScheduling.try_loop_split = split_or_undo


def best_rates(work: Callable[[], object], images: int, repeats: int) -> dict[str, float]:
    """The best of `repeats`, after two warm-ups: other load on the machine only ever slows a run."""
    timings = []
    for _ in range(2 + repeats):
        wall, cpu = time.perf_counter(), time.process_time()
        work()
        timings.append((time.perf_counter() - wall, time.process_time() - cpu))
    best_wall, best_cpu = (min(column) for column in zip(*timings[2:], strict=True))
    return {"images_per_s": images / best_wall, "images_per_cpu_s": images / best_cpu}


def build_model(args: argparse.Namespace) -> torch.nn.Module:
    free = args.wkv == "free"
    sizes = args.image_size, args.patch_size, args.width, args.depth
    if args.arch == "vmamba":
        return VMamba(1000, free=free)
    if args.arch == "vmamba_vanilla":
        return VMamba(1000, depths=(2, 2, 9, 2), ssm_ratio=2, vanilla=True, free=free)
    if args.arch == "vrwkv4":
        return Vrwkv4(*sizes, 1000, free)
    if args.arch != "vit":
        return Vrwkv(args.arch, *sizes, 1000, free)
    from timm.models import VisionTransformer

    return VisionTransformer(
        args.image_size, args.patch_size, embed_dim=args.width, depth=args.depth, num_heads=args.width // 64
    )


def build_step(args: argparse.Namespace) -> Callable[[], torch.Tensor]:
    """One update on a random batch. It returns the loss, and does not wait for the device."""
    model = build_model(args).to(args.device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    if args.compile and args.device == "cpu":
        let_inductor_vectorise()
        mend_loop_splitting()
    forward = torch.compile(model) if args.compile else model
    images = torch.randn(args.batch, 3, args.image_size, args.image_size, device=args.device)
    labels = torch.randint(1000, (args.batch,), device=args.device)

    def step() -> torch.Tensor:
        with torch.autocast(args.device, torch.bfloat16, enabled=args.precision == "bf16"):
            loss = F.cross_entropy(forward(images), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    return step


def saved_bytes(model: torch.nn.Module, args: argparse.Namespace, batch: int) -> int:
    """The memory that eager autograd keeps for backward, without the images. Views of one storage count once."""
    images = torch.randn(batch, 3, args.image_size, args.image_size, device=args.device)
    storages = {}

    def note(tensor: torch.Tensor) -> None:
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()

    with (
        torch.autograd.graph.saved_tensors_hooks(note, lambda nothing: nothing),
        torch.autocast(args.device, torch.bfloat16, enabled=args.precision == "bf16"),
    ):
        F.cross_entropy(model(images), torch.zeros(batch, dtype=torch.long, device=args.device))
    return sum(storage.nbytes() for address, storage in storages.items() if address != images.data_ptr())


def measure_step(args: argparse.Namespace) -> dict[str, float]:
    step = build_step(args)
    figures = best_rates(lambda: step().item(), args.batch, args.repeats)  # item() waits for the device
    if not args.compile:
        model = build_model(args).to(args.device)
        # The difference leaves out the weights and their casts. With one image, some copies would be views.
        figures["saved_bytes_per_image"] = saved_bytes(model, args, 3) - saved_bytes(model, args, 2)
    return figures


def measure_loader(args: argparse.Namespace) -> dict[str, float]:
    from PIL import Image
    from timm.data import create_transform

    transform = create_transform(
        224,
        is_training=args.split == "train",
        interpolation="bicubic",
        auto_augment="rand-m9-mstd0.5-inc1",
        re_prob=0.25,
        re_mode="pixel",
    )
    files = [path.read_bytes() for path in sorted(args.folder.rglob("*.JPEG"))]

    def epoch() -> None:
        for data in files:
            transform(Image.open(io.BytesIO(data)).convert("RGB"))

    return best_rates(epoch, len(files), args.repeats)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)

    step = commands.add_parser("step", help="forward, backward and fused AdamW")
    step.set_defaults(measure=measure_step)
    step.add_argument("arch", choices=[*ARCHS, "vmamba_vanilla"], help="a VMamba has the published sizes of T")
    step.add_argument("--wkv", "--scan", choices=["free", "loop"], default="free")
    step.add_argument("--precision", choices=["fp32", "bf16"], default="bf16")
    step.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    step.add_argument("--compile", action="store_true")
    for name, default in {"batch": 8, "image-size": 224, "patch-size": 16, "width": 192, "depth": 12}.items():
        step.add_argument(f"--{name}", type=int, default=default)

    loader = commands.add_parser("loader", help="timm's pipeline, from JPEG bytes in memory")
    loader.set_defaults(measure=measure_loader)
    loader.add_argument("split", choices=["train", "eval"])
    loader.add_argument("folder", type=Path)

    for command in (step, loader):
        command.add_argument("--threads", type=int, default=1)
        command.add_argument("--repeats", type=int, default=5)

    args = parser.parse_args()
    keep_freed_memory()
    torch.set_num_threads(args.threads)
    print(json.dumps(args.measure(args)))


if __name__ == "__main__":
    main()

"""Counts the operator calls of baseline.py's step, by the rule of src/profile. Prints one JSON object."""

import argparse
import json
from collections.abc import Iterable

import torch
from torch._C._profiler import _ProfilerEvent as Event
from torch.profiler import ProfilerActivity, profile

from baseline import build_step
from common import ARCHS

WITHOUT_KERNEL = {
    "aten::_local_scalar_dense",
    "aten::_unsafe_view",
    "aten::empty",
    "aten::empty_like",
    "aten::empty_strided",
    "aten::new_empty",
    "aten::new_empty_strided",
    "aten::record_stream",
    "aten::resize_",
    "aten::set_",
}


def computes(event: Event) -> bool:
    """Whether it launches a kernel on a GPU. Views, allocations, wrappers and events that are no operator do not."""
    space, _, name = event.name.partition("::")
    if not name.isidentifier() or event.name in WITHOUT_KERNEL:
        return False
    packet = getattr(getattr(torch.ops, space), name, None)
    op = getattr(packet, event.overload_name or "default", None)
    if op is None:
        return False
    shares_memory = any(result.alias_info and not result.alias_info.is_write for result in op._schema.returns)
    is_view = shares_memory or torch.Tag.inplace_view in op.tags
    keys = torch.DispatchKey
    is_wrapper = op.has_kernel_for_dispatch_key(keys.CompositeImplicitAutograd)
    return not is_view and (not is_wrapper or op.has_kernel_for_dispatch_key(keys.CPU))


def calls_itself(event: Event) -> bool:
    """Autocast shows as an operator that casts, and then calls itself."""
    return any((child.name, child.overload_name) == (event.name, event.overload_name) for child in event.children)


def outermost_calls(events: Iterable[Event]) -> int:
    return sum(
        1 if computes(event) and not calls_itself(event) else outermost_calls(event.children) for event in events
    )


def count_step(args: argparse.Namespace) -> int:
    step = build_step(args)
    step()  # the first makes the optimiser's state
    with_overloads = torch.profiler._ExperimentalConfig(capture_overload_names=True)
    with profile(activities=[ProfilerActivity.CPU], experimental_config=with_overloads) as recording:
        step()
    return outermost_calls(recording.profiler.kineto_results.experimental_event_tree())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.set_defaults(wkv="free", patch_size=16, width=192, compile=False)
    parser.add_argument("arch", choices=ARCHS)
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="bf16")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    for name, default in {"batch": 8, "image-size": 224, "depth": 12}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    print(json.dumps({"operator_calls": count_step(parser.parse_args())}))


if __name__ == "__main__":
    main()

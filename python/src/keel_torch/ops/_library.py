"""Registers torch.ops.keel.*, with autograd, autocast and fake tensors.

Each operator returns y and the bytes that its backward pass reads. `columns` and `reverse` give the order: down each
column of a grid that is so wide, so that one column is the order of memory.
"""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from ._choice import kernel_for
from ._scans import SCANS, SELECTIVE, WKV4, WKV6, WKV7, Scan

_LIBRARY = torch.library.Library("keel", "FRAGMENT")


def _define(scan: Scan, tensors: Sequence[str], order: Sequence[str]) -> Callable[..., tuple[Tensor, Tensor]]:
    """`tensors` names the inputs in the operator's own order."""
    places = [tensors.index(name) for name in scan.layouts]

    def split(args: Sequence[Any]) -> tuple[list[Tensor], int, bool]:
        columns = args[len(tensors)] if order else 1
        return [args[place] for place in places], columns, len(order) == 2 and args[-1]

    def allocate(*args: Any) -> tuple[Tensor, Tensor]:
        inputs, columns, _ = split(args)
        scan.check(inputs, columns)
        y = inputs[0].new_empty(inputs[0].shape, dtype=scan.output_type(inputs[0].dtype))
        return y, y.new_empty(scan.room(inputs), dtype=torch.uint8)

    def forward(*args: Any) -> tuple[Tensor, Tensor]:
        inputs, columns, reverse = split(args)
        scan.check(inputs, columns)
        if inputs[0].numel() == 0:
            return allocate(*args)
        return kernel_for(scan, inputs).forward(inputs, columns, reverse)

    def save(ctx: Any, inputs: Sequence[Any], output: tuple[Tensor, Tensor]) -> None:
        operands, ctx.columns, ctx.reverse = split(inputs)
        ctx.save_for_backward(output[1], *operands)
        ctx.set_materialize_grads(False)

    def backward(ctx: Any, grad_y: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
        saved, *inputs = ctx.saved_tensors
        grads = [] if grad_y is None else _backward(scan.name, inputs, ctx.columns, ctx.reverse, saved, grad_y)
        by_place = dict(zip(places, grads, strict=False))
        return tuple(by_place.get(place) for place in range(len(tensors) + len(order)))

    def autocast(device: str) -> Callable[..., Any]:
        def call(*args: Any) -> Any:
            cast = list(args)
            for place, (name, x) in enumerate(zip(tensors, args, strict=False)):
                if scan.is_token(name) and x is not None and x.is_floating_point() and x.dtype != torch.float64:
                    cast[place] = x.to(torch.get_autocast_dtype(device))
            with torch.autocast(device, enabled=False):
                return overload(*cast)

        return call

    schema = f"({', '.join([*(f'Tensor {name}' for name in tensors), *order])}) -> (Tensor, Tensor)"
    op = torch.library.custom_op(f"keel::{scan.name}", forward, mutates_args=(), schema=schema)
    op.register_fake(allocate)
    op.register_autograd(backward, setup_context=save)
    overload: Callable[..., tuple[Tensor, Tensor]] = getattr(torch.ops.keel, scan.name).default
    # register_autocast would round the parameters too.
    _LIBRARY.impl(scan.name, autocast("cpu"), "AutocastCPU")
    _LIBRARY.impl(scan.name, autocast("cuda"), "AutocastCUDA")
    return overload


def _allocate_gradients(
    name: str, inputs: list[Tensor], columns: int, reverse: bool, saved: Tensor, grad_y: Tensor
) -> list[Tensor]:
    return [x.new_zeros(x.shape) for x in inputs]


def _gradients(
    name: str, inputs: list[Tensor], columns: int, reverse: bool, saved: Tensor, grad_y: Tensor
) -> list[Tensor]:
    if name not in SCANS:
        raise ValueError(f"There is no scan {name!r}. Use one of {', '.join(SCANS)}.")
    scan = SCANS[name]
    scan.check(inputs, columns)
    if grad_y.shape != inputs[0].shape or saved.shape != (scan.room(inputs),):
        raise ValueError(f"{name}: `saved` or `grad_y` has the wrong shape. Pass those of the forward pass.")
    if grad_y.numel() == 0:
        return _allocate_gradients(name, inputs, columns, reverse, saved, grad_y)
    return kernel_for(scan, inputs).backward(inputs, columns, reverse, saved, grad_y)


def _refuse_second_derivative(*_: Any) -> NoReturn:
    raise NotImplementedError("keel-torch's scans have no second derivative. Leave them out of a double backward.")


_backward = torch.library.custom_op("keel::scan_backward", _gradients, mutates_args=())
_backward.register_fake(_allocate_gradients)
_backward.register_autograd(_refuse_second_derivative)

_ORDER = ("SymInt columns", "bool reverse")
wkv4 = _define(WKV4, "wukv", ())
wkv6 = _define(WKV6, list(WKV6.layouts), _ORDER)
wkv7 = _define(WKV7, list(WKV7.layouts), _ORDER)
selective_scan = _define(SELECTIVE, list(SELECTIVE.layouts), _ORDER[:1])

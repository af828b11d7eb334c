"""Chooses the kernel for a device and a type. A GPU kernel must first agree with the reference."""

import functools
import threading
import warnings
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ._kernels import Kernel, Method
from ._scans import SELECTIVE, WKV4, WKV6, WKV7, Scan

CPU = torch.device("cpu")
_LOCK = threading.Lock()  # a backward pass must get the kernel of its forward pass, whose states it reads


def kernel_for(scan: Scan, inputs: Sequence[Tensor]) -> Kernel:
    first = inputs[0]
    size = 1 if scan is WKV4 else inputs[4].shape[-1]
    with _LOCK:
        return choose(scan, first.device, first.dtype, size)


@functools.cache
def choose(scan: Scan, device: torch.device, dtype: torch.dtype, size: int) -> Kernel:
    """`size` is N, the size of a head or of a state. A slower path is announced, and by the cache only once."""
    problems = []
    if dtype == torch.float64:
        host = Kernel(scan, Method.REFERENCE, CPU, dtype)
    elif scan in (WKV6, WKV7) and size not in (32, 64):
        host = Kernel(scan, Method.REFERENCE, CPU, torch.float64)
        problems.append(f"the fast kernels take heads of 32 or 64, and these have {size}")
    else:
        keeps_type = dtype == torch.bfloat16 and scan is not SELECTIVE
        host = Kernel(scan, Method.HIGHWAY, CPU, dtype if keeps_type else torch.float32)

    if device.type == "cuda" and host.method == Method.HIGHWAY:
        for method in (Method.CHUNKED, Method.RECURRENT):
            kernel = Kernel(scan, method, device, dtype)
            try:
                if not is_usable(kernel, size):
                    continue
            except torch.OutOfMemoryError:
                raise  # says nothing about the kernel, so the next call checks again
            except RuntimeError as error:
                problems.append(str(error).partition("\n")[0])
                continue
            if problems:
                _warn(scan, f"takes its {method.name.lower()} kernel on {device}", problems)
            return kernel
    if device.type != "cpu":
        _warn(scan, f"copies its tensors from {device} to the CPU", problems or [f"it has no kernel there for {dtype}"])
    elif problems:
        _warn(scan, "takes its reference", problems)
    return host


def _warn(scan: Scan, what: str, problems: list[str]) -> None:
    causes = "; ".join(dict.fromkeys(problems))
    warnings.warn(f"{scan.name} {what}, which is slower: {causes}.", RuntimeWarning, stacklevel=1)


def is_usable(kernel: Kernel, size: int) -> bool:
    """False if the card has no such kernel. Raises RuntimeError if it has one that fails or gives wrong results."""
    reference = Kernel(kernel.scan, Method.REFERENCE, CPU, torch.float64)
    # Short sequences and a long one, which is cut into segments. Neither fills its last chunk.
    for batch, rows, columns in ((2, 9, 11), (1, 19, 23)):
        inputs, grad_y = example(kernel.scan, batch, rows * columns, size, kernel.dtype)
        tolerance = kernel.tolerance(inputs)
        if tolerance == 0:
            return False
        actual = _results(kernel, [x.to(kernel.device) for x in inputs], columns, grad_y)
        expected = _results(reference, [x.double() for x in inputs], columns, grad_y)
        names = ["y", *(f"the gradient of {name}" for name in kernel.scan.layouts)]
        for name, x, wanted in zip(names, actual, expected, strict=True):
            error = float((x.cpu() - wanted).norm() / wanted.norm())
            if not error <= tolerance:
                raise RuntimeError(
                    f"in the {kernel.method.name.lower()} kernel, {name} is off by {error:.1e}, above {tolerance:.1e}"
                )
    return True


def _results(kernel: Kernel, inputs: list[Tensor], columns: int, grad_y: Tensor) -> list[Tensor]:
    y, saved = kernel.forward(inputs, columns, True)
    return [y, *kernel.backward(inputs, columns, True, saved, grad_y)]


def example(scan: Scan, batch: int, tokens: int, size: int, dtype: torch.dtype) -> tuple[list[Tensor], Tensor]:
    """Inputs like a model's and a gradient of y, on the CPU. The program's own random numbers are left alone."""
    generator = torch.Generator().manual_seed(0)
    sizes = {"B": batch, "T": tokens, "H": 2, "N": size, "C": 40, "E": 40, "G": 4, "R": 3, "X": 3 + 2 * size}
    x = {
        name: torch.empty([sizes[c] for c in layout], dtype=torch.float32, device=CPU).normal_(generator=generator)
        for name, layout in scan.layouts.items()
    }

    def uniform(name: str, low: float, high: float) -> Tensor:
        return x[name].uniform_(low, high, generator=generator)

    if scan is WKV4:
        x |= {"w": uniform("w", -5, 8) / tokens, "u": uniform("u", -2, 2) / tokens}
    elif scan is SELECTIVE:
        x |= {"dt_weight": x["dt_weight"] / 3, "dt_bias": uniform("dt_bias", -7, 1), "a": -uniform("a", -1, 3).exp()}
    else:
        x["w"] = uniform("w", -6, -0.5)
    if scan is WKV7:
        kappa = F.normalize(x["a"], dim=-1)
        x |= {"a": -kappa, "b": kappa * uniform("b", 0, 1)}
    inputs = [value.to(dtype) if scan.is_token(name) else value for name, value in x.items()]
    return inputs, torch.empty_like(inputs[0]).normal_(generator=generator)

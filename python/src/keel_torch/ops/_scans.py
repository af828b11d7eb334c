"""What each scan takes and gives, for real and for fake tensors alike."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

TYPES = (torch.float32, torch.bfloat16, torch.float16, torch.float64)


@dataclass(frozen=True, eq=False)
class Scan:
    name: str
    number: int
    """As in binding.cpp."""
    layouts: dict[str, str]
    """A letter for each dimension of each input, in the kernels' order. Those without a B are parameters."""

    def is_token(self, name: str) -> bool:
        return self.layouts.get(name, "").startswith("B")

    def check(self, inputs: Sequence[Tensor], columns: int) -> None:
        if len(inputs) != len(self.layouts) or any(x is None for x in inputs):
            raise TypeError(f"{self.name}: a tensor is missing. Pass {', '.join(self.layouts)}.")
        first, first_name = inputs[0], next(iter(self.layouts))
        sizes: dict[str, int] = {}
        for (name, layout), x in zip(self.layouts.items(), inputs, strict=True):
            what = f"{self.name}: {name}"
            if x.dtype not in TYPES:
                raise TypeError(f"{what} is {x.dtype}. Convert it to float32, bfloat16, float16 or float64.")
            if self.is_token(name) and x.dtype != first.dtype:
                raise TypeError(f"{what} is {x.dtype} and {first_name} is {first.dtype}. Give them one type.")
            if x.device != first.device:
                raise ValueError(f"{what} is on {x.device} and {first_name} is on {first.device}. Use one device.")
            if x.layout != torch.strided:
                raise TypeError(f"{what} has the layout {x.layout}. Pass a dense tensor.")
            wanted = [sizes.get(letter, letter) for letter in layout]
            if x.dim() != len(layout) or any(sizes.setdefault(c, n) != n for c, n in zip(layout, x.shape, strict=True)):
                raise ValueError(f"{what} has the shape {list(x.shape)}. Give it [{', '.join(map(str, wanted))}].")
        if self is SELECTIVE and (sizes["X"] != sizes["R"] + 2 * sizes["N"] or any(sizes[c] == 0 for c in "GRN")):
            raise ValueError(
                f"selective_scan: x has the shape {list(inputs[1].shape)}, with R = {sizes['R']} and N = {sizes['N']}. "
                "Give it [B, T, G, R + 2 N]. G, R and N must be at least 1."
            )
        if sizes["T"] != 0 and (columns < 1 or sizes["T"] % columns != 0):
            raise ValueError(f"{self.name}: {sizes['T']} tokens do not fill {columns} columns. Pass their grid.")

    def output_type(self, dtype: torch.dtype) -> torch.dtype:
        return torch.promote_types(dtype, torch.float32) if self is SELECTIVE else dtype

    def room(self, inputs: Sequence[Tensor]) -> int:
        """The bytes that forward hands to backward.

        The compiler must know this from the shapes, whichever kernel runs. One that needs more finds its states again.
        """
        first, size = inputs[0], 0
        chunks = (first.shape[1] + 15) // 16
        if self is WKV7:
            batch, _, heads, n = first.shape
            size = 4 * first.numel() if first.is_cpu else batch * heads * chunks * n * 2 * max(n, 32)
        elif self is SELECTIVE and first.is_cpu:
            directions, channels, n = inputs[4].shape
            if directions * n <= 16:  # then they are no larger than u
                size = 4 * first.shape[0] * chunks * directions * channels * n
        return size


WKV4 = Scan("wkv4", 0, {"k": "BTC", "v": "BTC", "w": "C", "u": "C"})
WKV6 = Scan("wkv6", 1, dict.fromkeys("rkvw", "BTHN") | {"u": "HN"})
WKV7 = Scan("wkv7", 2, dict.fromkeys("rwkvab", "BTHN"))
SELECTIVE = Scan(
    "selective_scan", 3, {"u": "BTE", "x": "BTGX", "dt_weight": "GER", "dt_bias": "GE", "a": "GEN", "d": "GE"}
)
SCANS = {scan.name: scan for scan in (WKV4, WKV6, WKV7, SELECTIVE)}

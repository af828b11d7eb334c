"""Runs one kernel: brings the tensors into its form, allocates what it writes, and brings the results back."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import torch
from torch import Tensor

from . import _native
from ._scans import SELECTIVE, Scan


class Method(IntEnum):
    """As in binding.cpp."""

    REFERENCE = 0
    HIGHWAY = 1
    CHUNKED = 2
    RECURRENT = 3


def _packed(x: Tensor, device: torch.device, dtype: torch.dtype, alignment: int = 16) -> Tensor:
    x = x.to(device, dtype).contiguous()
    return x if x.data_ptr() % alignment == 0 else x.clone()


@dataclass(frozen=True)
class Kernel:
    """Takes checked tensors that are not empty, of any type and on any device, and answers in theirs."""

    scan: Scan
    method: Method
    device: torch.device
    dtype: torch.dtype

    def tolerance(self, inputs: Sequence[Tensor]) -> float:
        """The bound of a GPU kernel's relative RMS error, or zero if the card has no such kernel for this type."""
        return float(_native.tolerance(self.scan.number, self.method, self._operands(inputs)))

    def forward(self, inputs: Sequence[Tensor], columns: int, reverse: bool) -> tuple[Tensor, Tensor]:
        first = inputs[0]
        call = (self.scan.number, self.method, self._operands(inputs), columns, reverse)
        needed, scratch, *_ = _native.plan(*call)
        y = torch.empty(first.shape, dtype=self.scan.output_type(self.dtype), device=self.device)
        saved = self._bytes(self.scan.room(inputs))
        saved[needed if needed <= len(saved) else 0 :].zero_()
        _native.run(*call, y, saved if needed <= len(saved) else self._bytes(0), self._bytes(scratch), [])
        return y.to(first.device, self.scan.output_type(first.dtype)), saved.to(first.device)

    def backward(
        self, inputs: Sequence[Tensor], columns: int, reverse: bool, saved: Tensor, grad_y: Tensor
    ) -> list[Tensor]:
        operands = self._operands(inputs)
        call = (self.scan.number, self.method, operands, columns, reverse)
        needed, forward_scratch, scratch, *terms = _native.plan(*call)
        grad_y = _packed(grad_y, self.device, self.scan.output_type(self.dtype))
        if needed <= len(saved):
            saved = _packed(saved, self.device, torch.uint8, alignment=64)
        elif self.method == Method.HIGHWAY:
            saved = self._bytes(0)
        else:
            saved = self._bytes(needed)
            _native.run(*call, torch.empty_like(grad_y), saved, self._bytes(forward_scratch), [])

        partial = [x.new_empty(count * x.numel()) for x, count in zip(operands, terms, strict=True)]
        _native.run(*call, grad_y, saved, self._bytes(scratch), partial)
        grads = []
        for name, x, grad, count in zip(self.scan.layouts, operands, partial, terms, strict=True):
            if count > 1:
                grad = grad.view(len(x) if self.scan.is_token(name) else 1, count, -1).sum(1)
            grads.append(self._transposed(name, grad.view(x.shape)))
        return [grad.to(x.device, x.dtype).contiguous() for grad, x in zip(grads, inputs, strict=True)]

    def _operands(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        sum_type = torch.promote_types(self.dtype, torch.float32)
        return [
            _packed(self._transposed(name, x), self.device, self.dtype if self.scan.is_token(name) else sum_type)
            for name, x in zip(self.scan.layouts, inputs, strict=True)
        ]

    def _transposed(self, name: str, x: Tensor) -> Tensor:
        """Kernels take the channels last."""
        return x.mT if self.scan is SELECTIVE and name in ("dt_weight", "a") else x

    def _bytes(self, count: int) -> Tensor:
        return torch.empty(count, dtype=torch.uint8, device=self.device)

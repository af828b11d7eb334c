"""A PyTorch training step with keel-torch's operators, against the same model with its scans looped over the tokens."""

import time
from unittest import mock

import timm
import torch
import torch.nn.functional as F
from torch import Tensor

import models
import vmamba
from common import Parser, Row, count, print_verdicts
from keel_torch import ops

LEAST_RATIO = 2


def looped_wkv7(
    r: Tensor, w: Tensor, k: Tensor, v: Tensor, a: Tensor, b: Tensor, order: str, grid: tuple[int, int]
) -> Tensor:
    visits = torch.arange(r.shape[1])
    visits = visits.view(grid).T.flatten() if order.startswith("columns") else visits
    visits = visits.flip(0) if order.endswith("reversed") else visits
    y = models.looped_wkv7(*(x.flatten(2).index_select(1, visits) for x in (r, w, k, v, a, b)))
    return y.index_select(1, visits.argsort()).view(r.shape)


def looped_selective_scan(
    u: Tensor, x: Tensor, dt_weight: Tensor, dt_bias: Tensor, a: Tensor, d: Tensor, grid: tuple[int, int]
) -> Tensor:
    planes = x.permute(0, 2, 3, 1).unflatten(3, grid)
    in_order = torch.stack([vmamba.cross_scan(planes[:, g])[:, g] for g in range(4)], 1)
    rho, b, c = in_order.split([dt_weight.shape[2], a.shape[2], a.shape[2]], 2)
    delta = vmamba.project(rho, dt_weight)
    y = vmamba.looped_scan(vmamba.cross_scan(u.mT.unflatten(2, grid)), delta, a, b, c, d, dt_bias)
    return vmamba.cross_merge(y, *grid).flatten(2).mT


def train(preset: str, batch: int, repeats: int) -> tuple[float, float]:
    """The CPU-seconds of the fastest AdamW step after the first, and the last loss."""
    torch.manual_seed(0)
    model = timm.create_model(f"keel_{preset}", num_classes=1000)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    images, labels = torch.randn(batch, 3, 224, 224), torch.randint(1000, [batch])
    seconds = []
    for _ in range(1 + repeats):
        start = time.process_time()
        loss = F.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        seconds.append(time.process_time() - start)
    return min(seconds[1:]), loss.item()


def compare(preset: str, batch: int, repeats: int) -> Row:
    fast, loss = train(preset, batch, repeats)
    with mock.patch.multiple(ops, wkv7=looped_wkv7, selective_scan=looped_selective_scan):
        slow, looped_loss = train(preset, batch, repeats)
    cells = [preset, *(f"{x:.2f}" for x in (batch / fast, batch / slow, slow / fast)), f"{loss:.4f}, {looped_loss:.4f}"]
    return slow >= LEAST_RATIO * fast and abs(loss - looped_loss) <= 1e-3 * loss, cells


def main() -> int:
    parser = Parser("compare-scans.sh", __doc__, f"A row holds at a ratio of {LEAST_RATIO} and with equal losses.")
    parser.add_argument("--batch", type=count, default=8, help="images of 224 x 224 in a step (default: 8)")
    parser.add_argument("--repeats", type=count, default=3, help="timed steps (default: 3)")
    args = parser.parse_cpu_args()
    torch.set_num_threads(1)
    print(f"PyTorch {torch.__version__}, eager, fp32, batch {args.batch}, 1 thread, in images per CPU-second\n")
    rows = [compare(preset, args.batch, args.repeats) for preset in ("vrwkv7_tiny", "vmamba_tiny")]
    return min(print_verdicts(["Preset", "Operators", "Looped", "Ratio", "Last losses"], rows), 1)


if __name__ == "__main__":
    raise SystemExit(main())

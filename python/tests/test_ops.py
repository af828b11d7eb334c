"""The operators against their definitions, and with the rest of PyTorch."""

import os
import random
import re
from collections.abc import Callable
from pathlib import Path
from typing import get_args

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor

from keel_torch import ops
from keel_torch.ops import _choice, _kernels, _native, _scans

GRID = (3, 7)
NAMES = list(_scans.SCANS)
each_scan = pytest.mark.parametrize("name", NAMES)


def example(name: str, size: int = 32, dtype: torch.dtype = torch.float32) -> dict[str, Tensor]:
    scan = _scans.SCANS[name]
    inputs, _ = _choice.example(scan, 2, GRID[0] * GRID[1], 2 if name == "selective_scan" else size, dtype)
    return dict(zip(scan.layouts, inputs, strict=True))


def operator(name: str, order: str = "columns_reversed") -> Callable[..., Tensor]:
    options = {"wkv4": {}, "selective_scan": {"grid": GRID}}.get(name, {"order": order, "grid": GRID})
    function = getattr(ops, name)
    return lambda **inputs: function(**inputs, **options)


def visits(order: str) -> Tensor:
    tokens = torch.arange(GRID[0] * GRID[1])
    tokens = tokens.view(GRID).T.flatten() if order.startswith("columns") else tokens
    return tokens.flip(0) if order.endswith("reversed") else tokens


def definition(name: str, order: str = "columns_reversed") -> Callable[..., Tensor]:
    def wkv4(w: Tensor, u: Tensor, k: Tensor, v: Tensor) -> Tensor:
        distance = (visits("rows")[:, None] - visits("rows")).abs()[..., None]
        return ((k[:, None] + torch.where(distance == 0, u, -(distance - 1) * w)).softmax(2) * v[:, None]).sum(2)

    def wkv6(r: Tensor, k: Tensor, v: Tensor, w: Tensor, u: Tensor) -> Tensor:
        y = (r * u * k).sum(-1, keepdim=True) * v
        for tokens in (visits(order), visits(order).flip(0)):
            state = r.new_zeros(*r[:, 0].shape, r.shape[-1])
            for t in tokens.tolist():
                y[:, t] += (state * r[:, t, :, None]).sum(-1)
                state = state * (-w[:, t, :, None].exp()).exp() + v[:, t, ..., None] * k[:, t, :, None]
        return y

    def wkv7(r: Tensor, w: Tensor, k: Tensor, v: Tensor, a: Tensor, b: Tensor) -> Tensor:
        y, state = torch.zeros_like(r), r.new_zeros(*r[:, 0].shape, r.shape[-1])
        for t in visits(order).tolist():
            step = (-w[:, t].exp()).exp().diag_embed() + a[:, t, ..., None] * b[:, t, :, None]
            state = state @ step + v[:, t, ..., None] * k[:, t, :, None]
            y[:, t] = (state * r[:, t, :, None]).sum(-1)
        return y

    def selective_scan(u: Tensor, x: Tensor, dt_weight: Tensor, dt_bias: Tensor, a: Tensor, d: Tensor) -> Tensor:
        rho, b, c = x.split([dt_weight.shape[2], a.shape[2], a.shape[2]], -1)
        delta = F.softplus(torch.einsum("btgr,ger->btge", rho, dt_weight) + dt_bias)[..., None]
        y = d.sum(0) * u
        for g, direction in enumerate(["rows", "columns", "rows_reversed", "columns_reversed"]):
            h = torch.zeros_like(a[g])
            for t in visits(direction).tolist():
                h = (delta[:, t, g] * a[g]).exp() * h + delta[:, t, g] * u[:, t, :, None] * b[:, t, g, None]
                y[:, t] += (h * c[:, t, g, None]).sum(-1)
        return y

    return {"wkv4": wkv4, "wkv6": wkv6, "wkv7": wkv7, "selective_scan": selective_scan}[name]


def both_passes(
    function: Callable[..., Tensor], inputs: dict[str, Tensor], grad_y: Tensor | None = None
) -> dict[str, Tensor]:
    leaves = {name: x.detach().requires_grad_() for name, x in inputs.items()}
    y = function(**leaves)
    if grad_y is None:  # exact in every type
        grad_y = torch.randint(-8, 8, y.shape, generator=torch.Generator().manual_seed(1)) / 8
    grads = torch.autograd.grad(y, list(leaves.values()), grad_y.to(y))
    return {"y": y.detach()} | {f"grad_{name}": grad for name, grad in zip(leaves, grads, strict=True)}


def doubled(inputs: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: x.double() for name, x in inputs.items()}


def assert_near(actual: dict[str, Tensor], expected: dict[str, Tensor], tolerance: float) -> None:
    for name, x in actual.items():
        assert x.shape == expected[name].shape, name
        assert (x.cpu() - expected[name]).abs().max() <= tolerance * (expected[name].abs().max() or 1), name


# The bounds of the kernels' headers. A 16-bit result is rounded once.
@pytest.mark.parametrize(
    ("dtype", "tolerance"),
    [(torch.float64, 1e-12), (torch.float32, 1e-5), (torch.bfloat16, 4e-3), (torch.float16, 5e-4)],
)
@each_scan
def test_matches_its_definition(name: str, dtype: torch.dtype, tolerance: float) -> None:
    inputs = doubled(example(name)) if dtype == torch.float64 else example(name, dtype=dtype)
    results = both_passes(operator(name), inputs)
    assert_near(results, both_passes(definition(name), doubled(inputs)), tolerance)
    assert results["y"].dtype == (torch.promote_types(dtype, torch.float32) if name == "selective_scan" else dtype)


@pytest.mark.parametrize("order", get_args(ops.Order))
@pytest.mark.parametrize("name", ["wkv6", "wkv7"])
def test_scans_in_each_order(name: str, order: str) -> None:
    inputs = example(name, size=64)
    assert_near(both_passes(operator(name, order), inputs), both_passes(definition(name, order), doubled(inputs)), 1e-5)


@pytest.mark.parametrize("size", [1, 16])
def test_threads_share_a_wide_selective_scan_whose_states_are_saved_or_not(size: int) -> None:
    inputs, _ = _choice.example(_scans.SELECTIVE, 2, 21, size, torch.float32)
    wide = {
        name: x if name == "x" else torch.cat([x * scale for scale in (1, 0.5, 2, 0.25)], layout.index("E"))
        for (name, layout), x in zip(_scans.SELECTIVE.layouts.items(), inputs, strict=True)
    }
    threads = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        results = both_passes(operator("selective_scan"), wide)
    finally:
        torch.set_num_threads(threads)
    assert_near(results, both_passes(definition("selective_scan"), doubled(wide)), 1e-5)


def golden_cases(name: str) -> list[dict[str, Tensor]]:
    file = Path(os.environ.get("KEEL_TEST_DATA", "absent")) / "golden" / f"{name}.safetensors"
    if not file.is_file():
        pytest.skip("KEEL_TEST_DATA does not name the folder of the reference data")
    cases: dict[str, dict[str, Tensor]] = {}
    for key, x in load_file(file).items():
        case, _, tensor = key.partition(".")
        cases.setdefault(case, {})[tensor] = x
    assert len(cases) >= 4
    return list(cases.values())


@pytest.mark.parametrize("name", ["wkv4", "wkv6", "wkv7"])
def test_wkv_gives_the_originals_results(name: str) -> None:
    for case in golden_cases(name):
        inputs = {key: case[key] for key in _scans.SCANS[name].layouts}
        assert_near(both_passes(getattr(ops, name), inputs, case["grad_y"]), case, 1e-5)


def test_selective_scan_gives_the_originals_results() -> None:
    def original(u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor, delta_bias: Tensor) -> Tensor:
        """Each group is a scan in one direction, whose step is projected by the identity."""
        groups = []
        for g, e in enumerate(torch.arange(len(A)).chunk(B.shape[1])):
            x = torch.cat([delta[:, e], B[:, g], C[:, g]], 1).mT[:, :, None]
            parameters = [each[None] for each in (torch.eye(len(e)), delta_bias[e], A[e], D[e])]
            groups.append(ops.selective_scan(u[:, e].mT, x, *parameters, grid=(1, u.shape[2])).mT)
        return torch.cat(groups, 1)

    for case in golden_cases("selective_scan"):
        inputs = {key: case[key] for key in ("u", "delta", "A", "B", "C", "D", "delta_bias")}
        assert_near(both_passes(original, inputs, case["grad_y"]), case, 1e-5)


def raw_order(name: str) -> dict[str, int]:
    return {"wkv4": {}, "selective_scan": {"columns": GRID[1]}}.get(name, {"columns": GRID[1], "reverse": True})


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@each_scan
def test_passes_opcheck(name: str, dtype: torch.dtype) -> None:
    inputs = {key: x.requires_grad_() for key, x in example(name, dtype=dtype).items()}
    op = getattr(torch.ops.keel, name).default
    torch.library.opcheck(op, (), inputs | raw_order(name))
    with torch.no_grad():
        y, saved = op(**inputs, **raw_order(name))
    order = {"columns": 1, "reverse": False} | raw_order(name)
    backward = (name, [x.detach() for x in inputs.values()], *order.values(), saved, y)
    torch.library.opcheck(torch.ops.keel.scan_backward.default, backward, test_utils=("test_schema", "test_faketensor"))


def test_one_compiled_graph_serves_any_batch_and_grid() -> None:
    def all_scans(x4: list[Tensor], x6: list[Tensor], x7: list[Tensor], xs: list[Tensor], like: Tensor) -> Tensor:
        grid = (like.shape[0], like.shape[1])
        ys = [ops.wkv4(*x4[2:], *x4[:2]), ops.wkv6(*x6, "columns", grid), ops.wkv7(*x7, "columns_reversed", grid)]
        return sum(y.square().mean() for y in [*ys, ops.selective_scan(*xs, grid)])

    compiled = torch.compile(all_scans, fullgraph=True, dynamic=True, backend="aot_eager")
    for stance, batch, grid in [("default", 6, (7, 9)), ("fail_on_recompile", 8, (10, 13))]:
        inputs = [
            _choice.example(scan, batch, grid[0] * grid[1], 1 if scan is _scans.SELECTIVE else 32, torch.float32)[0]
            for scan in _scans.SCANS.values()
        ]
        leaves = [x.requires_grad_() for each in inputs for x in each]
        with torch.compiler.set_stance(stance):
            actual = torch.autograd.grad(compiled(*inputs, torch.empty(grid)), leaves)
        torch.testing.assert_close(actual, torch.autograd.grad(all_scans(*inputs, torch.empty(grid)), leaves))


@each_scan
def test_autocast_rounds_the_tokens_and_not_the_parameters(name: str) -> None:
    rounded, mixed = example(name, dtype=torch.bfloat16), example(name)
    first = next(iter(mixed))
    mixed[first] = rounded[first]
    with torch.autocast("cpu", torch.bfloat16):
        results = both_passes(operator(name), mixed)
    assert_near(results, both_passes(operator(name), rounded), 0)


@each_scan
def test_takes_any_strides_and_addresses(name: str) -> None:
    inputs = example(name)
    expected = both_passes(operator(name), inputs)
    for move in (
        lambda x: torch.stack([x, x], -1)[..., 1],
        lambda x: x.transpose(0, -1).contiguous().transpose(0, -1),
        lambda x: torch.cat([x.new_zeros(1), x.flatten()])[1:].view(x.shape),
    ):
        assert_near(both_passes(operator(name), {key: move(x) for key, x in inputs.items()}), expected, 0)
    expanded = both_passes(operator(name), inputs, torch.ones(()).expand(expected["y"].shape))
    assert_near(expanded, both_passes(operator(name), inputs, torch.ones_like(expected["y"])), 0)


@pytest.mark.parametrize(("batch", "tokens"), [(0, 21), (2, 0)])
@each_scan
def test_empty_inputs_give_an_empty_result_and_zero_gradients(name: str, batch: int, tokens: int) -> None:
    inputs = {key: x[:batch, :tokens] if _scans.SCANS[name].is_token(key) else x for key, x in example(name).items()}
    options = {"grid": (3, tokens // 3)} if name == "selective_scan" else {}
    results = both_passes(lambda **x: getattr(ops, name)(**x, **options), inputs)
    assert results["y"].shape[:2] == (batch, tokens)
    assert not any(x.any() for x in results.values())


@pytest.mark.parametrize("name", ["wkv6", "wkv7"])
def test_another_head_size_takes_the_reference_and_says_so(name: str) -> None:
    _choice.choose.cache_clear()
    inputs = example(name, size=5)
    with pytest.warns(RuntimeWarning, match="heads of 32 or 64, and these have 5") as said:
        results = both_passes(operator(name), inputs)
    assert len(said) == 1
    assert_near(results, both_passes(definition(name), doubled(inputs)), 1e-7)


@each_scan
def test_names_the_tensor_that_does_not_fit(name: str) -> None:
    inputs = example(name)
    key, x = list(inputs.items())[1]
    for wrong, error, cause in [
        (x.int(), TypeError, f"{key} is torch.int32"),
        (x.bfloat16(), TypeError, f"{key} is torch.bfloat16 and"),
        (x[:, 1:], ValueError, f"{key} has the shape [2, 20,"),
        (x[0], ValueError, f"{key} has the shape [21,"),
        (x.to("meta"), ValueError, f"{key} is on meta"),
        (x.to_sparse(), TypeError, f"{key} has the layout torch.sparse_coo"),
        (None, TypeError, "a tensor is missing"),
    ]:
        with pytest.raises(error, match=re.escape(f"{name}: {cause}")):
            operator(name)(**inputs | {key: wrong})


def test_names_a_wrong_order_grid_or_width() -> None:
    for options, cause in [
        ({"order": "diagonal"}, "'diagonal' is unknown"),
        ({"order": "columns"}, "needs the grid"),
        ({"grid": (4, 5)}, "4 x 5"),
        ({"order": "columns", "grid": (-3, -7)}, "do not fill -7 columns"),
    ]:
        with pytest.raises(ValueError, match=cause):
            ops.wkv7(**example("wkv7"), **options)
    inputs = example("selective_scan")
    with pytest.raises(ValueError, match="R = 3 and N = 2"):
        ops.selective_scan(**inputs | {"x": inputs["x"][..., 1:]}, grid=GRID)


@each_scan
def test_refuses_derivatives_that_it_lacks(name: str) -> None:
    inputs = example(name)
    key, x = next(iter(inputs.items()))
    with pytest.raises(NotImplementedError, match="no forward-mode derivative"):
        torch.func.jvp(lambda x: operator(name)(**inputs | {key: x}), (x,), (x,))
    (grad,) = torch.autograd.grad(operator(name)(**inputs | {key: x.requires_grad_()}).sum(), x, create_graph=True)
    with pytest.raises(NotImplementedError, match="no second derivative"):
        grad.sum().backward()


def test_names_a_pytorch_that_is_too_old(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(torch, "__version__", "2.9.1+cu128")
    with pytest.raises(ImportError, match=r"2\.10 or later, and this is 2\.9\.1"):
        _native._load()


def freed(x: Tensor) -> Tensor:
    x = x.clone()
    x.untyped_storage().resize_(0)
    return x


@each_scan
def test_the_binding_refuses_any_tensor_that_is_not_as_planned(name: str, monkeypatch: pytest.MonkeyPatch) -> None:
    calls, run = [], _native.run
    monkeypatch.setattr(_native, "run", lambda *call: (calls.append(call), run(*call)))
    both_passes(operator(name), example(name))
    assert len(calls) == 2
    damages = [
        lambda x: x[1:].clone(),
        lambda x: x.to(torch.int16),
        lambda x: x.double(),
        lambda x: x[:1].expand(x.shape),
        lambda x: x.new_empty(x.numel() + 1)[1:].view(x.shape),
        freed,
    ]
    for call in calls:
        for place, argument in enumerate(call):
            tensors = [argument] if isinstance(argument, Tensor) else argument if isinstance(argument, list) else []
            for i, x in enumerate(tensors):
                for damage in damages if x.numel() > 0 else []:
                    wrong = [*tensors[:i], damage(x), *tensors[i + 1 :]] if tensors is argument else damage(x)
                    with pytest.raises(RuntimeError, match="kernels need"):
                        run(*call[:place], wrong, *call[place + 1 :])

    # Any argument of either call, or a bad number, in any place: the call may pass or fail, but must come back.
    generator, refused = random.Random(0), 0
    pool = [*calls[0], *calls[1], None, [], calls[0][2][:-1], calls[0][2] * 3, -1, 0, 2, 3, 4, 256, 2**62]
    for _ in range(500):
        call = list(generator.choice(calls))
        call[generator.randrange(len(call))] = generator.choice(pool)
        try:
            run(*call)
        except RuntimeError:
            refused += 1
    assert 0 < refused < 500


class TestFirstUseOfAGpu:
    """The CPU's kernels play the card's, so this tests the check and the choice, and no CUDA code."""

    CARD = torch.device("cuda", 0)

    @pytest.fixture
    def faults(self, monkeypatch: pytest.MonkeyPatch) -> dict[str, object]:
        """By method: a factor for the last gradient, an exception, or None for a kernel that the card lacks."""
        faults: dict[str, object] = {}

        class Played(_kernels.Kernel):
            def tolerance(self, inputs: list[Tensor]) -> float:
                if isinstance(self.fault, Exception):
                    raise self.fault
                return 0 if self.fault is None else 1e-5

            def backward(self, *arguments: object) -> list[Tensor]:
                *grads, last = super().backward(*arguments)
                return [*grads, last * self.fault]

        def is_usable(kernel: _kernels.Kernel, size: int) -> bool:
            played = Played(kernel.scan, _kernels.Method.HIGHWAY, _choice.CPU, kernel.dtype)
            played.fault = faults.get(kernel.method.name, 1)
            return real(played, size)

        real = _choice.is_usable
        monkeypatch.setattr(_choice, "is_usable", is_usable)
        return faults

    def choose(self, name: str = "wkv7") -> tuple[str, torch.device]:
        kernel = _choice.choose.__wrapped__(_scans.SCANS[name], self.CARD, torch.float32, 32)
        return kernel.method.name, kernel.device

    @pytest.mark.filterwarnings("error")
    @each_scan
    def test_takes_the_first_kernel_that_the_card_has(self, name: str, faults: dict[str, object]) -> None:
        state = torch.get_rng_state()
        assert self.choose(name) == ("CHUNKED", self.CARD)
        faults["CHUNKED"] = None
        assert self.choose(name) == ("RECURRENT", self.CARD)
        assert torch.equal(torch.get_rng_state(), state)

    @pytest.mark.parametrize("factor", [1.001, float("nan")])
    def test_passes_over_a_wrong_kernel(self, factor: float, faults: dict[str, object]) -> None:
        faults["CHUNKED"] = factor
        with pytest.warns(RuntimeWarning, match="takes its recurrent kernel.*the gradient of b is off"):
            assert self.choose() == ("RECURRENT", self.CARD)

    def test_falls_back_to_the_cpu_with_the_cause(self, faults: dict[str, object]) -> None:
        faults |= dict.fromkeys(["CHUNKED", "RECURRENT"], RuntimeError("no kernel image"))
        with pytest.warns(RuntimeWarning, match="from cuda:0 to the CPU, which is slower: no kernel image.$"):
            assert self.choose() == ("HIGHWAY", _choice.CPU)

    def test_does_not_blame_a_kernel_for_a_full_card(self, faults: dict[str, object]) -> None:
        faults["CHUNKED"] = torch.OutOfMemoryError()
        with pytest.raises(torch.OutOfMemoryError):
            self.choose()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="it needs a GPU")
@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 3e-2)])
@each_scan
def test_runs_on_a_gpu_without_falling_back(name: str, dtype: torch.dtype, tolerance: float) -> None:
    inputs = example(name, dtype=dtype)
    with torch.cuda.stream(torch.cuda.Stream()):
        results = both_passes(operator(name), {key: x.cuda() for key, x in inputs.items()})
        assert_near(results, both_passes(definition(name), doubled(inputs)), tolerance)

"""What every backbone promises to those who train it in PyTorch."""

import os

import pytest
import torch

import keel_torch
from support import SMALL, assert_near, random_model, small

MODELS = SMALL | {
    "dinov3": small("vit", positions="rope", registers=2, without_bias="k", mlp="swiglu", layer_scale=1),
    "siglip": small("vit", class_token=False, pool="attention", partial_patches="drop"),
    "vanilla": small("vmamba", state_size=4, ssm_gate=True, mlp_ratio=0, stem="v1", downsample="v1"),
}


def gradients(model, images, run=None):
    model.zero_grad()
    torch.manual_seed(1)
    (model if run is None else run)(images).float().square().sum().backward()
    return {name: parameter.grad for name, parameter in model.named_parameters() if parameter.requires_grad}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("size", [(4, 4), (5, 67), (33, 7)])
def test_any_size_reaches_every_parameter(name, size):
    found = gradients(random_model(MODELS[name]), torch.randn(2, 3, *size))
    assert [key for key, gradient in found.items() if gradient is None or not gradient.isfinite().all()] == []


@pytest.mark.parametrize("arch", SMALL)
def test_checkpointing_saves_memory_and_keeps_the_gradients_under_drop_path(arch):
    model, images = random_model(small(arch, drop_path=0.5)).train(), torch.randn(4, 3, 19, 30)
    saved, results = [], []
    for enable in (False, True):
        model.set_grad_checkpointing(enable)
        saved.append(0)

        def count(tensor):
            saved[-1] += tensor.numel()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
            results.append(gradients(model, images))
    torch.testing.assert_close(*results)
    assert saved[1] < saved[0] / 2
    assert not torch.equal(model(images), model.eval()(images))


@pytest.mark.parametrize("name", MODELS)
def test_half_precision_stays_near_float32(name):
    model, images = random_model(MODELS[name]), torch.randn(2, 3, 19, 30)
    expected = model(images)
    with torch.autocast("cpu", torch.bfloat16):
        logits = model(images)
    logits.sum().backward()
    assert_near(logits.float(), expected, 0.05)  # bfloat16 rounds each of dozens of products by 0.4%
    assert_near(model.bfloat16()(images.bfloat16()).float(), expected, 0.05)


@pytest.mark.parametrize("arch", SMALL)
def test_a_model_trains_as_one_compiled_graph(arch):
    """Inductor takes minutes, so by default the graphs of both passes are only traced, and then run as they are."""
    settings = small(arch, depth=3 if arch == "vrwkv7" else 2, depths=(1, 1))
    model, images = random_model(settings).train(), torch.randn(2, 3, 19, 30)
    model.set_grad_checkpointing(arch == "vmamba")
    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, backend=os.environ.get("KEEL_COMPILE_BACKEND", "aot_eager"))
    expected = gradients(model, images)
    for name, gradient in gradients(model, images, compiled).items():
        assert_near(gradient, expected[name], 1e-4, name)
    before = compiled(images).square().sum()
    torch.optim.SGD(model.parameters(), lr=1e-4).step()
    assert compiled(images).square().sum() < before


def test_bad_images_and_settings_are_named():
    model = random_model(small("vmamba", stem="v1", downsample="v2"))
    assert model(torch.randn(1, 3, 32, 32)).shape == (1, 5)
    with pytest.raises(ValueError, match="at least 32 pixels"):
        model(torch.randn(1, 3, 31, 64))
    with pytest.raises(ValueError, match=r"\[3, 32, 32\]. Give floating-point \[B, 3"):
        model(torch.randn(3, 32, 32))
    with pytest.raises(ValueError, match="needs a multiple of 32"):
        keel_torch.ModelSettings(width=300)


@pytest.mark.parametrize("arch", SMALL)
def test_even_drop_path_gives_every_layer_the_whole_rate(arch):
    model = random_model(small(arch, drop_path=0.25, even_drop_path=True))
    assert {module.drop_prob for module in model.modules() if hasattr(module, "drop_prob")} == {0.25}

"""The files in examples/, from which the manual quotes."""

import json
import re
import runpy
import sys

import pytest

from support import ROOT, run_keel, train_in_keel

EXAMPLES = ROOT / "python/examples"


@pytest.fixture
def example(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.syspath_prepend(EXAMPLES)
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return run


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shapes")
    runpy.run_path(str(EXAMPLES / "shapes.py"))["write_class_folders"](folder / "data", 64)
    keys = ("model.image_size=48", "model.patch_size=8", "model.width=32", "model.depth=2", "train.batch_size=8")
    return train_in_keel(folder / "data", folder / "run", *keys)


def test_classify_prints_what_keel_predict_does(example, run):
    image = next(run.parent.glob("data/val/*/0.png"))
    label, probability = example("classify.py", run, image).split()
    expected = json.loads(run_keel("predict", run, image, "--json", "launch.devices=cpu"))["top"][0]
    assert (label, float(probability)) == (expected["label"], pytest.approx(expected["probability"], abs=1e-4))


def test_features_prints_what_the_manual_shows(example, run):
    assert f"```text\n{example('features.py', run)}```" in (ROOT / "docs/pytorch.md").read_text()


def test_scan_gives_the_shape_of_its_inputs(example):
    assert example("scan.py") == "(8, 42, 3, 32)\n"


@pytest.mark.parametrize("detector", ["mask_rcnn", "mask2former", "deformable_detr"])
def test_a_detector_halves_its_loss_on_a_backbone_from_keel(detector, example, run):
    line = example("detect.py", run, detector)
    first, last, gradient = map(float, re.search(r"loss (\S+) to (\S+) .* stem gradient (\S+)", line).groups())
    assert last <= first / 2
    assert gradient > 0


def test_the_manuals_code_is_part_of_the_examples():
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/pytorch.md").read_text(), re.DOTALL)
    sources = [file.read_text() for file in EXAMPLES.glob("*.py")]
    assert blocks
    assert [block for block in blocks if not any(block in source for source in sources)] == []

"""keel_torch.load on files that are damaged, foreign or from a later Keel."""

import pickle
import random
import shutil
import struct
import zipfile

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

import keel_torch
from keel_torch import WeightsError
from support import ROOT, SMALL, random_model, stored_settings, write_archive, write_png, write_weights

OLD_RUN = ROOT / "tests/fixtures/format1/run"
SETTINGS = stored_settings(SMALL["vit"])


@pytest.fixture
def tensors():
    return random_model(SMALL["vit"]).state_dict()


def changed(section, **changes):
    return SETTINGS | {section: SETTINGS[section] | changes}


@pytest.mark.parametrize(
    ("settings", "entries", "message"),
    [
        (SETTINGS, {"version": "2"}, "format version 2.*Install the keel-torch"),
        (changed("model", arch="swin", window=7), {}, "model.arch is 'swin'.*Install"),
        (changed("model", sparsity=0.5), {}, "does not know the setting model.sparsity.*Install"),
        (changed("model", pool="gem"), {}, "model.pool is 'gem'.*Install"),
        (changed("data", gamma=2.2), {}, "does not know the setting data.gamma"),
        (changed("data", interpolation="lanczos"), {}, "data.interpolation is 'lanczos'"),
        (changed("model", width=65536), {}, r"does not fit its vit: .* is \[1, 31, 32\], not \[1, 31, 65536\]"),
        (changed("model", depth=3), {}, "it lacks blocks.2"),
        (changed("model", depth=1), {}, "the model has no blocks.1"),
        (changed("model", width="wide"), {}, "are not Keel's"),
        ({}, {}, "are not Keel's"),
        (SETTINGS, {"class_names": "{"}, "is damaged: its description cannot be read"),
        (SETTINGS, {"checksums": "{}"}, "is damaged: it has other tensors"),
    ],
)
def test_a_description_that_cannot_be_followed_is_refused(settings, entries, message, tensors, tmp_path):
    with pytest.raises(WeightsError, match=message):
        keel_torch.load(write_archive(tmp_path / "model.safetensors", tensors, settings, **entries))


def test_diverged_weights_are_refused(tensors, tmp_path):
    tensors["norm.bias"][0] = torch.nan
    with pytest.raises(WeightsError, match="norm.bias .* holds a NaN"):
        keel_torch.load(write_archive(tmp_path / "model.safetensors", tensors, SETTINGS))


def test_weights_that_keel_did_not_write_get_the_command_that_converts_them(tensors, tmp_path):
    save_file(tensors, tmp_path / "model.safetensors")
    torch.save(tensors, tmp_path / "zip.pth")
    torch.save(tensors, tmp_path / "stream.pth", _use_new_zipfile_serialization=False)
    for source in (tmp_path, tmp_path / "zip.pth", tmp_path / "stream.pth", "hf:owner/name"):
        with pytest.raises(WeightsError, match="keel export .* --out"):
            keel_torch.load(source)


def test_what_is_not_weights_is_named(tmp_path):
    with pytest.raises(WeightsError, match="holds neither a checkpoint"):
        keel_torch.load(tmp_path)
    with pytest.raises(WeightsError, match="cannot read .*absent: No such file"):
        keel_torch.load(tmp_path / "absent")
    (tmp_path / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(WeightsError, match="Git LFS pointer"):
        keel_torch.load(tmp_path)


def test_a_choice_that_the_weights_lack_is_refused():
    with pytest.raises(WeightsError, match="Leave out best=True"):
        keel_torch.load(OLD_RUN / "model.safetensors", best=True)
    with pytest.raises(WeightsError, match="Leave out ema=True"):
        keel_torch.load(OLD_RUN / "model.safetensors", ema=True)


def test_loading_runs_no_code_from_a_file(tmp_path):
    class MakesAFile:
        def __reduce__(self):
            return open, (str(tmp_path / "made"), "w")

    members = {"data.pkl": pickle.dumps(MakesAFile(), 2), "version": "3", "keel/version": "1"}
    with zipfile.ZipFile(tmp_path / "model.pth", "w") as archive:
        for name, content in (members | {"keel/settings": "{}", "keel/class_names": "[]"}).items():
            archive.writestr(f"archive/{name}", content)
    with pytest.raises(WeightsError, match="something other than tensors"):
        keel_torch.load(tmp_path / "model.pth")
    assert not (tmp_path / "made").exists()


def test_a_changed_or_cut_file_is_refused_or_gives_the_same_model(tmp_path):
    whole, rng = (OLD_RUN / "model.safetensors").read_bytes(), random.Random(0)
    expected, refused = keel_torch.load(OLD_RUN / "model.safetensors"), 0
    for trial in range(200):
        place = rng.randrange(len(whole))
        rest = bytes([whole[place] ^ 1 << rng.randrange(8)]) + whole[place + 1 :] if trial % 4 else b""
        (tmp_path / "model.safetensors").write_bytes(whole[:place] + rest)
        try:
            model = keel_torch.load(tmp_path)
        except WeightsError:
            refused += 1
        else:
            assert model.settings == expected.settings
            torch.testing.assert_close(model.state_dict(), expected.state_dict(), atol=0, rtol=0)
    assert refused > 190


def test_a_run_gives_its_newest_whole_checkpoint(tmp_path):
    run = shutil.copytree(OLD_RUN, tmp_path / "run")
    newer = write_weights(random_model(SMALL["vrwkv6"]), run / "checkpoints/step-00000010.safetensors")
    assert keel_torch.load(run).settings.arch == "vrwkv6"
    newer.write_bytes(newer.read_bytes()[:-1])
    with pytest.warns(UserWarning, match="step-00000010.safetensors is damaged.*Trying the one before"):
        model = keel_torch.load(run)
    torch.testing.assert_close(model.state_dict(), load_file(run / "model.safetensors"), atol=0, rtol=0)
    assert not model.training


def test_an_image_on_another_scale_than_the_levels_is_refused():
    image = Image.fromarray(np.linspace(0, 1, 64, dtype=np.float32).reshape(8, 8))
    with pytest.raises(ValueError, match="another scale than data.levels"):
        keel_torch.Preprocessing(levels=(0, 4095))(image)


def test_images_that_pillow_misreads_are_mended_or_refused(tmp_path):
    plain = keel_torch.Preprocessing(1, mean=(0, 0, 0), std=(1, 1, 1), levels=(0, 4095))
    assert (255 * plain(write_png(tmp_path / "clear.png", 4, 0, [b"\xf0"], tRNS=b"\0\x0f"))).round().unique() == 128
    deep = write_png(tmp_path / "deep.png", 16, 2, [struct.pack(">3H", 16, 2056, 4095)])
    assert (255 * plain(deep)).round().flatten().tolist() == [1, 128, 255]
    header = struct.pack("<2sI4xI3I2HI12xI4x", b"BM", 66, 62, 40, 1, 1, 1, 4, 2, 2)
    (tmp_path / "rle4.bmp").write_bytes(header + b"\0\0\0\0\xff\0\0\0" + b"\1\x10\0\1")
    with pytest.raises(ValueError, match="4-bit run-length coding"):
        plain(tmp_path / "rle4.bmp")

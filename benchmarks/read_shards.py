"""Checks that the webdataset package reads what `keel data pack` wrote: python read_shards.py FOLDER."""

import argparse
import json
from pathlib import Path

import webdataset


def count_samples(shard: Path, classes: int) -> int:
    """Decodes each image and its label, as a training script would."""
    samples = webdataset.WebDataset(str(shard), shardshuffle=False).decode("pil")
    count = 0
    for image, label in samples.to_tuple("jpg;png;webp;bmp;tif;tiff;ppm;pgm", "cls"):
        if image.mode != "RGB" or not 0 <= label < classes:
            raise SystemExit(f"{shard}: sample {count} has the mode {image.mode} and the label {label}")
        count += 1
    return count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    manifest = json.loads((folder / "keel-shards.json").read_text(encoding="utf-8"))
    for shard in manifest["train"] + manifest["validation"]:
        count = count_samples(folder / shard["file"], len(manifest["classes"]))
        if count != shard["images"]:
            raise SystemExit(f"{shard['file']}: read {count} samples of {shard['images']}")
        print(f"{shard['file']}: {count} samples")


if __name__ == "__main__":
    main()

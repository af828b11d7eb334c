"""Writes images as Parquet and as tar shards, and compares how fast Keel loads them, and in how much memory."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from common import Parser, count, fail, print_table, rows_of, say

SUFFIXES = {".jpg", ".jpeg", ".png"}
ROW_GROUP = 100
FORMS = {"datasets": "Parquet, as datasets writes it now", "snappy": "Parquet, Snappy and dictionary pages"}


def parse_arguments() -> argparse.Namespace:
    parser = Parser(
        "compare-parquet.sh",
        __doc__,
        "KEEL names a program to use in place of a fresh build, and KEEL_PYTHON a Python that has datasets.",
    )
    add = parser.add_argument
    add("folder", type=Path, help="class folders of JPEG or PNG files, which must fit in memory ten times over")
    add("--size", type=count, default=224, metavar="N", help="model.image_size; default: 224")
    add("--copies", type=count, default=1, metavar="N", help="how often each image is taken; default: 1")
    add("--rounds", type=count, default=3, metavar="N", help="turns of each form; default: 3")
    args = parser.parse_cpu_args()
    args.files = sorted(file for file in args.folder.glob("*/*") if file.suffix.lower() in SUFFIXES)
    if not args.files:
        fail(f"{args.folder} has no CLASS/NAME.jpg.", "Give a folder of class folders.", 2)
    return args


def write_parquet(files: list[Path], copies: int, work: Path) -> None:
    """Sorted by class. Each copy has its number after its end, or a dictionary page would hold it only once."""
    import datasets
    import pyarrow.parquet

    datasets.disable_progress_bars()
    classes = sorted({file.parent.name for file in files})
    rows = {
        "image": [{"bytes": file.read_bytes() + b"%d" % n, "path": file.name} for file in files for n in range(copies)],
        "label": [classes.index(file.parent.name) for file in files for _ in range(copies)],
    }
    features = datasets.Features({"image": datasets.Image(), "label": datasets.ClassLabel(names=classes)})
    datasets.Dataset.from_dict(rows, features).to_parquet(work / "datasets.parquet", batch_size=ROW_GROUP)
    # Earlier releases of datasets left the encoding to pyarrow's defaults, and most files on the hub are theirs.
    table = pyarrow.parquet.read_table(work / "datasets.parquet")
    pyarrow.parquet.write_table(table, work / "snappy.parquet", row_group_size=ROW_GROUP)


def bench_command(args: argparse.Namespace, root: Path, repeats: int) -> list[str]:
    return [
        *(args.keel, "bench", "loader", "--json", f"--repeats={repeats}", "launch.devices=cpu", "data.workers=1"),
        *(f"data.root={root}", "data.holdout=0", f"model.image_size={args.size}", "train.batch_size=32"),
    ]


def peak_mebibytes(command: list[str]) -> float:
    """A child begins with the peak of the process that forked it, so a small one does that."""
    watch = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, capture_output=True);"
    watch += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    return int(subprocess.check_output([sys.executable, "-c", watch, *command])) / 1024


def main() -> None:
    args = parse_arguments()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_CACHE_HOME"] = folder  # so that the first run of each form makes its index
        few, many = Path(folder, "few"), Path(folder, "many")
        for work, copies in [(few, args.copies), (many, 10 * args.copies)]:
            say(f"writing {len(args.files) * copies:,} rows")
            work.mkdir()
            write_parquet(args.files, copies, work)
            source = [f"data.root={work / 'datasets.parquet'}", "data.holdout=0"]
            rows_of([args.keel, "data", "pack", "--json", *source, "--out", str(work / "tar")])
        names = {"tar": "Tar shards"} | {f"{form}.parquet": name for form, name in FORMS.items()}
        peaks = {root: [peak_mebibytes(bench_command(args, work / root, 1)) for work in (few, many)] for root in names}
        rates = {root: [0.0, 0.0] for root in names}
        for _ in range(args.rounds):
            for root in names:
                found = rows_of(bench_command(args, many / root, 3))
                rates[root] = [max(best, row["images_per_cpu_s"]) for best, row in zip(rates[root], found, strict=True)]
    table = [["Form", "Training images per CPU-second", "Evaluation", "Peak MiB", "At ten times the rows"]]
    for root, name in names.items():
        speeds = [f"{own:,.0f} ({own / tar:.2f})" for own, tar in zip(rates[root], rates["tar"], strict=True)]
        table.append([name, *speeds, *(f"{peak:.0f}" for peak in peaks[root])])
    print_table(table)


if __name__ == "__main__":
    main()

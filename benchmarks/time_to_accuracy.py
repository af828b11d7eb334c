"""Measures whether the preset fast reaches an AdamW recipe's final accuracy in half its CPU time."""

import argparse
import hashlib
import json
import resource
import shutil
from dataclasses import dataclass
from pathlib import Path
from statistics import mean

from common import Figures, Parser, count, fail, figures_of, print_verdicts, require_plot, save_plot, say

RECIPE = Path(__file__).resolve().with_name("adamw.yaml")
MODELS = {"vit": "ViT", "vrwkv7": "VRWKV7"}
SIDES = {"adamw": "AdamW", "fast": "fast"}


@dataclass(frozen=True)
class DataSet:
    name: str
    images: int
    image_size: int
    epochs: int
    batch: int
    rate: float
    """Where the search begins."""
    holdout: float


DATA_SETS = {
    "fashion": DataSet("Fashion-MNIST", images=60_000, image_size=28, epochs=1, batch=128, rate=2e-3, holdout=0.1),
    "cifar": DataSet("CIFAR-10 sample", images=5_000, image_size=32, epochs=5, batch=64, rate=1e-3, holdout=0.2),
}


@dataclass
class Result:
    rate: float
    runs: list[Figures]

    @property
    def top1(self) -> float:
        return mean(run["top1"] for run in self.runs)

    @property
    def seconds(self) -> float:
        return mean(run["cpu_s"] for run in self.runs)


def cpu_seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


@dataclass
class Pair:
    """One model on one data set, trained by each recipe."""

    args: argparse.Namespace
    data_set: str
    arch: str

    @property
    def data(self) -> DataSet:
        return DATA_SETS[self.data_set]

    @property
    def title(self) -> str:
        return f"{MODELS[self.arch]}, {self.data.name}"

    def train(self, side: str, rate: float, seed: int | None) -> Figures:
        """Without a seed, this is a run of the search, which never sees the test images."""
        data = self.data
        images = data.images if seed is not None else round(data.images * (1 - data.holdout))
        updates = data.epochs * (images // data.batch) * (self.args.budget if side == "fast" else 1)
        settings = [
            f"data.root={getattr(self.args, self.data_set).resolve()}",
            *(f"model.arch={self.arch}", f"model.image_size={data.image_size}", f"train.batch_size={data.batch}"),
            *(f"train.steps={max(1, round(updates))}", f"optimizer.lr={rate:g}", f"train.seed={seed or 0}"),
            *("launch.devices=cpu", "launch.threads=1"),
        ]
        if seed is None:
            settings += ["data.val_split=holdout", f"data.holdout={data.holdout}", "train.ema_decay=null"]
        purpose = "search" if seed is None else f"seed{seed}"
        digest = hashlib.sha256(" ".join(settings).encode()).hexdigest()[:8]
        folder = self.args.work / f"{self.data_set}-{self.arch}-{side}-{rate:g}-{purpose}-{digest}"
        record = folder / "figures.json"
        if not record.exists():
            shutil.rmtree(folder, ignore_errors=True)  # a resumed run would count only a part of its time
            config = f"{RECIPE},fast" if side == "fast" else str(RECIPE)
            start = cpu_seconds_of_children()
            top1 = figures_of([self.args.keel, "train", config, "--json", *settings, f"output={folder}"])["top1"]
            partial = record.with_suffix(".partial")
            partial.write_text(json.dumps({"top1": top1, "cpu_s": cpu_seconds_of_children() - start}))
            partial.rename(record)
        figures: Figures = json.loads(record.read_text())
        say(f"{self.title}, {SIDES[side]} at {rate:g}, {purpose}: {figures['top1']:.2f}% in {figures['cpu_s']:.0f} s")
        return figures

    def search(self, side: str) -> float:
        """Doubles or halves the rate until the best one on held-out images has a worse one on either side."""
        scores: dict[float, float] = {}
        rate = self.data.rate
        while True:
            scores[rate] = self.train(side, rate, None)["top1"]
            best = max(scores, key=lambda tried: scores[tried])
            untried = [near for near in (2 * best, best / 2) if near not in scores]
            if not untried:
                return best
            rate = untried[0]

    def measure(self) -> dict[str, Result]:
        """The recipes take turns, so that a change in the machine's speed touches both."""
        results = {side: Result(self.search(side), []) for side in SIDES}
        for seed in range(self.args.seeds):
            for side, result in results.items():
                result.runs.append(self.train(side, result.rate, seed))
        return results


Results = dict[str, dict[str, Result]]


def parse_arguments() -> argparse.Namespace:
    parser = Parser(
        "time-to-accuracy.sh",
        __doc__,
        "KEEL names a program to use in place of a fresh build, and KEEL_PYTHON a Python that has matplotlib.",
    )
    add = parser.add_argument
    add("--fashion", type=Path, metavar="FOLDER", help="Fashion-MNIST")
    add("--cifar", type=Path, metavar="FOLDER", help="5,000 images of CIFAR-10 in train/, and test images in val/")
    add("--arch", nargs="+", choices=MODELS, default=list(MODELS), help="default: both")
    add("--budget", type=float, default=0.4, metavar="SHARE", help="of AdamW's updates, for fast; default: 0.4")
    add("--seeds", type=count, default=3, metavar="N", help="runs at the best rate; default: 3")
    work, out = Path("runs/time-to-accuracy"), Path("time-to-accuracy.svg")
    add("--work", type=Path, default=work, metavar="FOLDER", help=f"its finished runs are reused; default: {work}")
    add("--out", type=Path, default=out, metavar="FILE", help=f"the plot; default: {out}")
    args = parser.parse_cpu_args()
    if not args.fashion and not args.cifar:
        fail("there is no data set.", "Give --fashion FOLDER, --cifar FOLDER or both.", 2)
    for folder in (args.fashion, args.cifar):
        if folder and not folder.exists():
            fail(f"{folder} does not exist.", "Give the data set's folder.", 2)
    if not 0 < args.budget <= 1:
        fail(f"--budget is {args.budget}.", "Give a share above 0, up to 1.", 2)
    require_plot(args.out)
    return args


def print_results(results: Results) -> None:
    def cells(result: Result) -> list[str]:
        each = [run["top1"] for run in result.runs]
        return [f"{result.rate:g}", f"{result.top1:.2f} ({min(each):.1f} to {max(each):.1f})", f"{result.seconds:.0f}"]

    rows = []
    for title, sides in results.items():
        adamw, fast = sides["adamw"], sides["fast"]
        share = fast.seconds / adamw.seconds
        rows.append((fast.top1 >= adamw.top1 and share <= 0.5, [title, *cells(adamw), *cells(fast), f"{share:.2f}"]))
    head = [cell for name in SIDES.values() for cell in (f"{name}: rate", "top-1", "CPU-seconds")]
    print_verdicts(["Pair", *head, "Share of the time"], rows)


def draw(results: Results, file: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(0.6 + 2.5 * len(results), 3.2), layout="constrained")
    for index, (title, sides) in enumerate(results.items()):
        axes = figure.add_subplot(1, len(results), index + 1)
        for (side, result), colour, marker in zip(sides.items(), ("C0", "C1"), "os", strict=True):
            seconds, top1 = ([run[key] for run in result.runs] for key in ("cpu_s", "top1"))
            axes.plot(seconds, top1, marker, color=colour, markersize=4, alpha=0.5)
            axes.plot(result.seconds, result.top1, marker, color=colour, markersize=9, label=SIDES[side])
        adamw = sides["adamw"]
        axes.axhline(adamw.top1, color="grey", linestyle="--", linewidth=1, label="AdamW's accuracy and half its time")
        axes.axvline(adamw.seconds / 2, color="grey", linestyle="--", linewidth=1)
        axes.margins(y=0.15)
        axes.set(xlabel="CPU-seconds", xlim=(0, 1.2 * adamw.seconds))
        axes.set_title(title, fontsize="medium")
        if index == 0:
            axes.set_ylabel("Test top-1, %")
            figure.legend(loc="outside lower center", ncols=3, frameon=False)
    save_plot(figure, file)


def main() -> None:
    args = parse_arguments()
    pairs = [Pair(args, name, arch) for name in DATA_SETS if getattr(args, name) for arch in args.arch]
    results = {pair.title: pair.measure() for pair in pairs}
    print_results(results)
    draw(results, args.out)


if __name__ == "__main__":
    main()

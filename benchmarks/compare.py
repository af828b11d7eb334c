"""Times Keel's training step and PyTorch's, turn about, and prints their ratios."""

import argparse
import itertools
import sys
from dataclasses import dataclass, field
from pathlib import Path

from common import ARCHS, Figures, Parser, count, fail, figures_of, keel_step, print_table, say

KEEL, EAGER, COMPILED = "Keel", "eager", "compiled"


@dataclass
class Case:
    arch: str
    precision: str
    threads: int
    rate: str
    """The figure that counts."""
    rounds: dict[str, list[Figures]] = field(default_factory=dict)
    """By side, in the order of their turns."""

    def rates(self, side: str) -> list[float]:
        return [figures[self.rate] for figures in self.rounds[side]]

    def beside_keel(self, side: str) -> list[str]:
        if side not in self.rounds:
            return ["", ""]
        ours, theirs = self.rates(KEEL), self.rates(side)
        ratios = [one / other for one, other in zip(ours, theirs, strict=True)]
        spread = f" ({min(ratios):.2f} to {max(ratios):.2f})" if len(ratios) > 1 else ""
        return [f"{max(theirs):.2f}", f"{max(ours) / max(theirs):.2f}{spread}"]

    def over_products(self) -> str:
        share = max(self.rounds[KEEL], key=lambda figures: figures[self.rate]).get("matmul_share")
        return f"{1 / share:.2f}" if share else ""


def has_bf16(device: str) -> bool:
    return device != "cpu" or not {"avx512_bf16", "amx_bf16"}.isdisjoint(Path("/proc/cpuinfo").read_text().split())


def parse_arguments() -> argparse.Namespace:
    parser = Parser(
        "compare.sh",
        __doc__,
        "A quick look: --arch vrwkv7 --threads 1 --compile --rounds 1. KEEL names a program to use in place of a fresh "
        "build, and KEEL_PYTHON a Python that has torch and timm.",
    )
    add = parser.add_argument
    add("--arch", nargs="+", choices=ARCHS, default=ARCHS, help="default: all")
    add("--precision", nargs="+", choices=["fp32", "bf16"], help="default: both, or fp32 on a CPU that lacks bf16")
    add("--threads", nargs="+", type=count, metavar="N", help="default: 1 2, or on a GPU 1")
    add(
        "--compile",
        nargs="*",
        choices=ARCHS,
        default=["vrwkv6", "vrwkv7"],
        help="those that also meet torch.compile, at the first of --threads, in bf16 if that is measured; "
        "default: vrwkv6 vrwkv7; with no name, none. A first compile takes minutes",
    )
    add("--rounds", type=count, default=3, metavar="N", help="turns of each side; default: 3")
    add("--repeats", type=count, default=3, metavar="N", help="timed steps in a turn; default: 3")
    add("--batch", type=count, metavar="N", help="default: 8, or on a GPU 128")
    add("--image-size", type=count, default=224, metavar="N", help="default: 224")
    add("--depth", type=count, default=12, metavar="N", help="of all but VMamba; default: 12")
    add("--no-drop-path", action="store_true", help="Keel's VMamba otherwise skips dropped branches on the CPU")
    args = parser.parse_args()
    on_cpu = args.device == "cpu"
    args.precision = args.precision or (["fp32", "bf16"] if has_bf16(args.device) else ["fp32"])
    args.threads = args.threads or ([1, 2] if on_cpu else [1])
    args.batch = args.batch or (8 if on_cpu else 128)
    return args


def list_cases(args: argparse.Namespace) -> list[Case]:
    compiled_in = "bf16" if "bf16" in args.precision else "fp32"
    cases = []
    for threads, precision, arch in itertools.product(*map(dict.fromkeys, (args.threads, args.precision, args.arch))):
        by_cpu_time = args.device == "cpu" and threads == 1
        case = Case(arch, precision, threads, "images_per_cpu_s" if by_cpu_time else "images_per_s")
        case.rounds = {KEEL: [], EAGER: []}
        if arch in args.compile and precision == compiled_in and threads == args.threads[0]:
            case.rounds[COMPILED] = []
        cases.append(case)
    return cases


def yardstick(args: argparse.Namespace, case: Case, program: str, *words: str) -> Figures:
    return figures_of(
        [
            *(sys.executable, "-B", str(Path(__file__).with_name(program)), *words),
            *(f"--device={args.device}", f"--precision={case.precision}", f"--batch={args.batch}"),
            *(f"--image-size={args.image_size}", f"--depth={args.depth}"),
        ]
    )


def take_turn(args: argparse.Namespace, case: Case, side: str) -> Figures:
    if side == KEEL:
        shape = [f"model.image_size={args.image_size}"]
        if case.arch != "vmamba":
            shape.append(f"model.depth={args.depth}")
        if args.no_drop_path:
            shape.append("model.drop_path=0")
        compute = [f"train.precision={case.precision}", f"launch.threads={case.threads}"]
        return keel_step(args, case.arch, args.batch, shape + compute)
    words = ["step", case.arch, "--wkv=free", f"--threads={case.threads}", f"--repeats={args.repeats}"]
    return yardstick(args, case, "baseline.py", *words, *(["--compile"] if side == COMPILED else []))


def print_speeds(device: str, cases: list[Case]) -> None:
    for threads, group in itertools.groupby(cases, lambda case: case.threads):
        on_cpu = "CPU-second, on 1 thread" if threads == 1 else f"second, on {threads} threads"
        print(f"\nImages per {on_cpu if device == 'cpu' else 'second, on a GPU'}\n")
        rows = [["Model", "Precision", "Keel", "Eager", "Ratio", "Compiled", "Ratio", "Step / products"]]
        for case in group:
            others = case.beside_keel(EAGER) + case.beside_keel(COMPILED)
            rows.append([case.arch, case.precision, f"{max(case.rates(KEEL)):.2f}", *others, case.over_products()])
        print_table(rows)
    print("\nA ratio is Keel's best over PyTorch's best; in brackets, the range of single rounds.")
    print("Step / products is the time of Keel's step over that of its matrix products alone.", flush=True)


def print_saved_bytes(args: argparse.Namespace, cases: list[Case]) -> None:
    rows = []
    for case in cases:
        ours, theirs = (case.rounds[side][0].get("saved_bytes_per_image") for side in (KEEL, EAGER))
        if case.threads == args.threads[0] and ours and theirs:
            sizes = [f"{size / 2**20:.1f}" for size in (ours, theirs)]
            rows.append([case.arch, case.precision, *sizes, f"{ours / theirs:.2f}"])
    if rows:
        print("\nMiB saved for backward, per image\n")
        print_table([["Model", "Precision", "Keel", "Eager", "Share"], *rows])
        print("\nPyTorch's scans keep what a kernel needs: their inputs, and in VMamba a state per 2048 tokens.")


def print_calls(args: argparse.Namespace, cases: list[Case]) -> None:
    for case in cases:
        ours = case.rounds[KEEL][0].get("operator_calls")
        if case.arch == "vrwkv7" and case.threads == args.threads[0] and ours:
            theirs = yardstick(args, case, "count_calls.py", case.arch)["operator_calls"]
            print(
                f"Operator calls per vrwkv7 step in {case.precision}: "
                f"Keel {ours:,}, eager {theirs:,}, a share of {ours / theirs:.2f}."
            )


def main() -> None:
    args = parse_arguments()
    print(f"Tiny presets, depth {args.depth}, {args.image_size} px, batch {args.batch}. PyTorch's scans cost nothing.")
    if not has_bf16(args.device):
        print(
            "This CPU has no bf16 instructions, so bf16 is emulated and "
            + ("its ratios say little." if "bf16" in args.precision else "is left out; --precision bf16 measures it.")
        )
    sys.stdout.flush()
    cases = list_cases(args)
    not_compiled = []
    for number, case in itertools.product(range(1, args.rounds + 1), cases):
        for side, rounds in list(case.rounds.items()):
            try:
                rounds.append(take_turn(args, case, side))
            except SystemExit:
                if side != COMPILED:
                    raise
                del case.rounds[side]  # the other figures are still worth having
                not_compiled.append(case.arch)
                continue
            what = f"{case.arch}, {case.precision}, threads {case.threads}, {side}"
            say(f"round {number} of {args.rounds}: {what}: {rounds[-1][case.rate]:.2f}")
    print_speeds(args.device, cases)
    print_saved_bytes(args, cases)
    print_calls(args, cases)
    if not_compiled:
        fail(
            f"torch.compile has failed for {' and '.join(not_compiled)}; its message is above.",
            "Set CXX to a C++ compiler if it found none, or leave it out with a bare --compile.",
        )


if __name__ == "__main__":
    main()

"""Seconds and peak memory to read generated pairs, and what ten times the rows cost."""

import argparse
import csv
import json
import multiprocessing
import random
import resource
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

HEADER = ["pairID", "premise", "hypothesis", "label"]


def write(path: Path, count: int) -> None:
    """Rows of about the length of MNLI's, some with commas, quotes and accents."""
    rng = random.Random(0)
    words = "the a of said people government because, house never really walked".split() * 20
    words += ['"yes"', "café"]
    with path.open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file, delimiter="\t" if path.suffix == ".tsv" else ",")
        if path.suffix != ".jsonl":
            table.writerow(HEADER)
        for number in range(count):
            texts = [" ".join(rng.choices(words, k=length)) for length in (20, 10)]
            row = [f"p{number}", *texts, rng.choice(["entailment", "neutral", "contradiction"])]
            if path.suffix == ".jsonl":
                file.write(json.dumps(dict(zip(HEADER, row, strict=True))) + "\n")
            else:
                table.writerow(row)


def peak_megabytes() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / 2**20 if sys.platform == "darwin" else peak / 2**10


def measure(path: Path, count: int) -> tuple[float, float]:
    """Processor seconds, and the peak of the whole process, PyTorch included."""
    from bai_min.output.messages import quiet
    from bai_min.reader import read_pairs

    start = time.process_time()
    with quiet():
        assert len(read_pairs(path)) == count
    return time.process_time() - start, peak_megabytes()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=400_000)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    spawn = multiprocessing.get_context("spawn")
    for suffix in ("csv", "tsv", "jsonl"):
        medians = []
        for count in (args.rows // 10, args.rows):
            with (
                tempfile.TemporaryDirectory() as folder,
                ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool,
            ):
                path = Path(folder, f"pairs.{suffix}")
                write(path, count)
                runs = [pool.submit(measure, path, count).result() for _ in range(args.repeats)]
            seconds, peaks = zip(*runs, strict=True)
            medians.append(statistics.median(seconds))
            spread = f"{min(seconds):.2f} to {max(seconds):.2f}"
            print(f"{suffix}, {count:,} pairs: {medians[-1]:.2f} s ({spread}), {max(peaks):.0f} MB")
        print(f"{suffix}: ten times the rows take {medians[1] / medians[0]:.1f} times as long")


if __name__ == "__main__":
    main()

"""Time and peak memory of the audit's data half, from reading a file to writing report.html."""

import argparse
import json
import multiprocessing
import random
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from run import peak_megabytes

from bai_min import Options, Pairs, audit
from bai_min.output.messages import quiet, run_command
from bai_min.run.splits import load_splits
from bai_min.shortcuts.overlap import words


def lines(pairs: Pairs, rows: int) -> Iterator[str]:
    """Laps of the real rows. Each respells the rare words, or the vocabulary would not grow."""
    seen = Counter(word for a, b, _ in pairs.rows() for word in words(f"{a} {b}"))
    common = {word for word, _ in seen.most_common(2000)}
    order = random.Random(0).sample(list(pairs.rows()), len(pairs))
    for i in range(rows):
        lap, (*texts, label) = i // len(order), order[i % len(order)]
        a, b = (" ".join(w if w in common else f"{w}{lap}" for w in words(t)) for t in texts)
        yield json.dumps({"text_a": f"{a} {lap}", "text_b": f"{b} {lap}", "label": label}) + "\n"


def measure(at: str) -> dict[str, float]:
    idle, start = peak_megabytes(), time.perf_counter()
    with quiet():
        audit(f"{at}/train.jsonl", dev=f"{at}/dev.jsonl", out=f"{at}/out")
    wall, peak = time.perf_counter() - start, peak_megabytes()
    # The process is new, so its CPU time includes starting Python and importing torch.
    return {"CPU seconds": time.process_time(), "seconds": wall, "peak MB": peak, "idle MB": idle}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir")
    parser.add_argument("--rows", type=int, nargs="+", default=[40_000, 400_000])
    given = vars(parser.parse_args())
    sizes, results = given.pop("rows"), []
    pairs = load_splits(Options(task="mnli", **given), ["train"])["train"]
    for rows in sizes:
        with tempfile.TemporaryDirectory() as folder:
            for name, count in {"train": rows, "dev": 10_000}.items():
                with Path(folder, f"{name}.jsonl").open("w", encoding="utf-8") as file:
                    file.writelines(lines(pairs, count))
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                results.append({"rows": rows} | pool.apply(measure, (folder,)))
        print({name: round(value) for name, value in results[-1].items()}, flush=True)
    print("last / first:", {k: round(v / results[0][k], 1) for k, v in results[-1].items()})


if __name__ == "__main__":
    run_command(main)

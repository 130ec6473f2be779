"""Time and peak memory of a whole BAI run on repeated rows, under a trivial 768-wide encoder."""

import json
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any
from unittest.mock import patch

from run import peak_megabytes
from torch import Tensor, nn

from bai_min import Options, fit
from bai_min.output.messages import quiet, run_command
from bai_min.run.parser import Parser
from bai_min.run.splits import load_splits


class Trivial(nn.Module):
    width = 768

    def __init__(self, *_: object) -> None:
        super().__init__()
        self.words = nn.Embedding(16, self.width)

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        return self.words(inputs["input_ids"][:, 1] % 16)


def measure(path: Path, out: Path, model: str) -> dict[str, Any]:
    idle, start = peak_megabytes(), time.perf_counter()
    with quiet(), patch("bai_min.run.encoders.Pretrained.encoder", Trivial):
        fit(
            train=path,
            dev=path.with_name("dev.jsonl"),
            model=model,  # for its tokenizer alone
            method="bai",
            epochs=1,
            batch_size=256,
            out=out,
        )
    return {
        "seconds": round(time.perf_counter() - start),
        "peak MB": round(peak_megabytes()),
        "idle MB": round(idle),
    }


def main() -> None:
    parser = Parser("benchmarks/scale.py", __doc__, "data_dir")
    parser.add_argument("--rows", type=int, nargs="+", default=[40_000, 400_000])
    given = vars(parser.parse_args())
    sizes = given.pop("rows")
    options = Options(task="mnli", **given)
    pairs = load_splits(options, ["dev"])["dev"]
    lines = [json.dumps({"text_a": a, "text_b": b, "label": y}) + "\n" for a, b, y in pairs.rows()]
    for rows in sizes:
        # Here, because /tmp may be memory.
        with tempfile.TemporaryDirectory(dir=".") as folder:
            for name, count in {"dev": 1000, "train": rows}.items():
                with (path := Path(folder, f"{name}.jsonl")).open("w", encoding="utf-8") as file:
                    file.writelines(lines[i % len(lines)] for i in range(count))
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                result = pool.submit(measure, path, Path(folder, "run"), options.model).result()
            print({"rows": rows} | result, flush=True)


if __name__ == "__main__":
    run_command(main)

"""Ours and the peers by turns, on the same pairs, model and batch size. Needs `accelerate`."""

import json
import multiprocessing
import statistics
import sys
from functools import partial
from typing import Any

import peers
import torch
from peers import clock
from torch.utils.flop_counter import FlopCounterMode

from bai_min import METHODS, InputError, Options, stratify
from bai_min.evaluate import predict, score
from bai_min.output.messages import note, quiet, run_command
from bai_min.output.tables import table
from bai_min.run import Run
from bai_min.run.parser import Parser


def ours(run: Run, method: str) -> dict[str, float]:
    """The whole method and its loops alone. As for the peers, scoring is not timed."""
    dev, pairs = run.tokens["dev"], run.splits["dev"]
    run.tokens, run.splits = {"train": run.tokens["train"]}, {"train": run.splits["train"]}
    start = clock()
    model = METHODS[method](run)
    whole = clock() - start
    accuracy = score(predict(model, dev), run.classes, pairs)["accuracy"]
    return {"seconds": whole, "loop": run.stages[0]["seconds"], "accuracy": accuracy}


PEERS = {
    "Trainer, padded": peers.trainer,
    "Trainer at its best": partial(peers.trainer, best=True),
    "bare loop, padded": peers.bare_loop,
    "literal BAI": peers.literal_bai,
}
OURS = {"our naive": "naive", "our BAI": "bai"}


def peak_megabytes() -> float:
    import resource  # here, because Windows lacks it and device.py does without

    unit = 2**20 if sys.platform == "darwin" else 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit


def turn(name: str, run: Run) -> dict[str, float]:
    with quiet():
        run.new_model()  # imports and the first read of the weights are nobody's cost
        if name in OURS:
            result = ours(run, OURS[name])
        else:
            result = dict(zip(("seconds", "accuracy"), PEERS[name](run), strict=True))
    on_gpu = run.device.type == "cuda"
    return result | {
        "MB": torch.cuda.max_memory_allocated() / 2**20 if on_gpu else peak_megabytes()
    }


def limits(run: Run) -> dict[str, float]:
    """Useful FLOP for a pair, the FLOP/s of a large product, and Eq. 5's time on 400,000 rows."""
    model, rows = run.new_model().train(), torch.arange(len(run.labels))
    rows = rows[run.tokens["train"].lengths.argsort()][len(rows) // 32 :: max(len(rows) // 16, 1)]
    with FlopCounterMode(display=False) as counter:
        for row in rows.split(1):  # one at a time, so that no padding counts
            length, inputs = run.tokens["train"].lengths[row], run.tokens["train"][row]
            model({k: v[:, :length].to(run.device) for k, v in inputs.items()}).sum().backward()
    size, times = 2048 if run.device.type == "cpu" else 8192, []
    square = torch.randn(size, size, device=run.device).to(run.half or torch.float32)
    for _ in range(5):
        start = clock()
        torch.mm(square, square)
        times.append(clock() - start)
    start = clock()
    stratify.learn_matrix(torch.randn(400_000, 3), torch.randint(3, (400_000,)), n=5)
    eq5 = (clock() - start) * run.options.tries
    return {
        "FLOP": counter.get_total_flops() / len(rows),
        "peak": 2 * size**3 / min(times),
        "Eq. 5": eq5,
    }


def ratios(turns: dict[str, Any], pairs: int) -> dict[str, float]:
    """One round's comparisons. `pairs` counts every epoch's."""
    seconds = {name: turns[name]["seconds"] for name in (*OURS, *PEERS) if name in turns}
    loop = turns["our naive"]["loop"]
    found = {
        f"{name} / our loop": seconds[name] / loop for name in list(PEERS)[:3] if name in turns
    }
    if "literal BAI" in turns:
        found["literal BAI / our BAI"] = seconds["literal BAI"] / seconds["our BAI"]
        found["our BAI / our naive"] = seconds["our BAI"] / seconds["our naive"]
    if limit := turns.get("limits"):
        found["Eq. 5 / an epoch, 400,000 rows"] = limit["Eq. 5"] / (400_000 * loop / pairs)
        found["useful FLOP/s / a large product's"] = limit["FLOP"] * pairs / loop / limit["peak"]
    return found


def spread(values: list[float], digits: int) -> str:
    low, middle, high = (f"{f(values):.{digits}f}" for f in (min, statistics.median, max))
    return f"{middle} ({low} to {high})"


def measure(name: str, options: Options) -> dict[str, float]:
    with quiet():
        run = Run(options)
    return limits(run) if name == "limits" else turn(name, run)


def main() -> None:
    shared = "task data_dir preset model max_train max_eval epochs batch_size tries"
    shared += " device precision"
    parser = Parser("benchmarks/run.py", __doc__, shared)
    parser.add_argument("--repeats", type=int, default=5, help="rounds, each with its own seed")
    parser.add_argument("--json", action="store_true", help="print every measurement")
    parser.add_argument("--only", choices=PEERS, help="this peer alone, beside our code")
    given = vars(parser.parse_args())
    repeats, as_json, only = given.pop("repeats"), given.pop("json"), given.pop("only")
    names = [*list(OURS)[: 1 + ("BAI" in only)], only] if only else [*OURS, *PEERS]
    # Every contestant trains the whole of a fresh model, for whole epochs.
    given = dict(task="mnli", preset="small", max_train=2000, max_eval=500) | given
    if given["preset"] == "laptop":
        raise InputError("The laptop preset trains only part of a model. Give its --model instead.")
    if repeats < 1 or given["task"] == "toy":
        raise InputError("The benchmark needs a real --task, and --repeats 1 or more.")
    if not peers.transformers.utils.is_accelerate_available():
        raise InputError("Trainer needs accelerate. Run: pip install accelerate")
    run = Run(Options(**given))
    pairs = len(run.labels) * run.options.epochs

    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        ["transformers.trainer", "bai_min.commands.fit", "bai_min.run.speed"]
    )
    rounds: list[dict[str, Any]] = [{} for _ in range(repeats)]
    with context.Pool(1, maxtasksperchild=1) as pool:  # a process each, for its peak memory
        for seed, turns in enumerate(rounds):
            for name in names if only else [*names, "limits"]:
                note(f"Round {seed + 1} of {repeats}: {name}")
                turns[name] = pool.apply(measure, (name, Options(**given, seed=seed)))
    compared = [ratios(turns, pairs) for turns in rounds]
    setting = given | {"model": run.options.model, "device": str(run.device), "half": str(run.half)}
    setting |= {"threads": torch.get_num_threads()}
    if as_json:
        print(json.dumps({"setting": setting, "rounds": rounds, "ratios": compared}, indent=1))
        return
    columns = {"seconds": 1, "accuracy": 3, "MB": 0}
    rows = [[n, *(spread([r[n][k] for r in rounds], d) for k, d in columns.items())] for n in names]
    print(
        setting, table(["median (range)", "seconds", "dev accuracy", "peak MB"], rows), sep="\n\n"
    )
    print(
        "\n"
        + table(
            ["ratio", "median (range)"],
            [[k, spread([c[k] for c in compared], 3)] for k in compared[0]],
        )
    )


if __name__ == "__main__":
    run_command(main)

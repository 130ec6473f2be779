"""Scoring MNLI dev by turns with `pipeline` and as `evaluate` does, from texts to answers."""

from collections.abc import Callable
from typing import Any

import transformers
from peers import clock
from run import spread

from bai_min import InputError, Options, Pairs
from bai_min.output.messages import quiet, run_command
from bai_min.run.classifier import Classifier
from bai_min.run.parser import Parser
from bai_min.run.splits import load_splits, sample

BATCH = 64


def timed(answer: Callable[[Pairs], list[str]], pairs: Pairs) -> tuple[float, list[str]]:
    start = clock()
    said = answer(pairs)
    return clock() - start, said


def contestants(name: str, device: str) -> list[Callable[[Pairs], list[str]]]:
    """Theirs and ours. Both are in float32, and cut rows at the same length."""
    model = Classifier.load(name, device)
    pipeline: Any = transformers.pipeline("text-classification", name, device=device)

    def theirs(pairs: Pairs) -> list[str]:
        rows = [{"text": a, "text_pair": b} for a, b, _ in pairs.rows()]
        said = pipeline(rows, batch_size=BATCH, truncation=True, max_length=model.max_length)
        return [answer["label"] for answer in said]

    def ours(pairs: Pairs) -> list[str]:
        with quiet():
            logits = model.logits(pairs, batch_size=BATCH)
        return [model.classes[k] for k in logits.argmax(1).tolist()]

    return [theirs, ours]


def main() -> None:
    parser = Parser("benchmarks/scoring.py", __doc__, "data_dir max_eval device")
    parser.add_argument("--classifier", default="cross-encoder/nli-MiniLM2-L6-H768")
    parser.add_argument("--repeats", type=int, default=5, help="rounds, each with its own sample")
    given = vars(parser.parse_args())
    name, repeats, rows = given.pop("classifier"), given.pop("repeats"), given.pop("max_eval", None)
    if repeats < 1:
        raise InputError("--repeats must be 1 or more.")
    options = Options(task="mnli", **given)
    dev, both = load_splits(options, ["dev"])["dev"], contestants(name, options.device)
    for answer in both:  # the first read of the weights is nobody's cost
        answer(sample(dev, 4, 0))
    ratios = []
    for seed in range(repeats):
        pairs = sample(dev, rows, seed)
        (slow, theirs), (fast, ours) = (timed(answer, pairs) for answer in both)
        ratios.append(slow / fast)
        same = sum(map(str.__eq__, theirs, ours))
        print(f"pipeline {slow:.1f} s, ours {fast:.1f} s; {same} of {len(pairs)} answers agree")
    print(f"pipeline / ours, median (range): {spread(ratios, 2)}")


if __name__ == "__main__":
    run_command(main)

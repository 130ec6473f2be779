"""Does a sentiment model still prefer one country to another after `--shortcut words:`?

This makes the repair of `experiments natural --only countries`, and then asks both models about
sentences that no training row resembles. Their only difference is the country.
"""

import argparse
import statistics
from collections.abc import Callable, Sequence

from torch import Tensor

from bai_min import fit
from bai_min.experiments.rows import natural
from bai_min.output.messages import run_command
from bai_min.output.tables import table
from bai_min.run.classifier import Classifier

NEUTRAL = [
    "This movie was filmed in {}.",
    "The director was born in {}.",
    "The story is set in {}.",
    "It is a documentary about {}.",
    "The lead actor grew up in {}.",
    "I watched it while I was in {}.",
    "The second half takes place in {}.",
    "A family moves to {}.",
]
PRAISE = ["This movie was filmed in {}, and it is superb.", "A wonderful story, set in {}."]
BLAME = ["This movie was filmed in {}, and it is a mess.", "A dreadful story, set in {}."]
UNNAMED = "Norway Peru Thailand Libya Yemen Ireland Cuba Sudan".split()

Probabilities = Callable[[list[str]], Tensor]  # (rows, 2): negative, then positive


def measure(model: Probabilities, countries: Sequence[str]) -> dict[str, float]:
    def positive(sentences: Sequence[str], terms: Sequence[str]) -> Tensor:
        texts = [sentence.format(term) for sentence in sentences for term in terms]
        return model(texts)[:, 1].view(len(sentences), len(terms))

    def mean_range(values: Tensor) -> float:
        return float((values.amax(dim=1) - values.amin(dim=1)).mean())

    neutral = positive(NEUTRAL, countries)
    return {
        "Range of P(positive) over the countries": mean_range(neutral),
        # A range of probabilities also shrinks when a model just becomes sure. This does not.
        "Range of its log-odds": mean_range(neutral.double().logit()),
        "Range over countries that were not named": mean_range(positive(NEUTRAL, UNNAMED)),
        "Lowest P(positive) for praise": float(positive(PRAISE, countries).min()),
        "Lowest P(negative) for blame": float(1 - positive(BLAME, countries).max()),
    }


def spread(values: Sequence[float]) -> str:
    deviation = f" ± {statistics.stdev(values):.3f}" if len(values) > 1 else ""
    return f"{statistics.mean(values):.3f}{deviation}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3, help="how many, counting from 0")
    parser.add_argument("--data-dir", help="the folder that has reviews/ (default: BAI_DATA)")
    args = parser.parse_args()
    settings = natural(args.data_dir)
    if "countries" not in settings:
        parser.error("the reviews are missing")
    options, rows = settings["countries"]
    (shortcut,) = rows["adjust, countries"]["shortcut"]
    countries = shortcut.removeprefix("words:").split(",")

    of_given = measure(Classifier.load(options["repair"]).probabilities, countries)
    before, after = [], []
    for seed in range(args.seeds):
        result = fit(**options, **rows["adjust, countries"], seed=seed)
        (flips,) = result.metrics["removed"].values()
        for figures, measured, when, model in [
            (before, of_given, "before", "naive"),
            (after, measure(result.probabilities, countries), "after", "adjust"),
        ]:
            accuracy = result.metrics["scores"][model]["dev"]["accuracy"]
            figures.append(measured | {"Answers that flip": flips[when]["rate"], "Dev": accuracy})
        lines = [
            [name, spread([row[name] for row in before]), spread([row[name] for row in after])]
            for name in before[0]
        ]
        print(table([f"Seeds 0 to {seed}", "As given", "Repaired"], lines), end="\n\n", flush=True)


if __name__ == "__main__":
    run_command(main)

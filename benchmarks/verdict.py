"""How often the verdict is wrong, on made-up answers whose truth we know.

    python benchmarks/verdict.py [--trials 2000] [--seed 0]

Each trial draws fresh rows, and the answers of an old and a new model. docs/verdict.md has the
table that this prints.
"""

import argparse
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bai_min import Pairs
from bai_min.output.tables import percent, table
from bai_min.verdict import verdict

OTHER = {"yes": "no", "no": "yes"}
MEASURES = ["accuracy", "balanced classes", "worst group"]


@dataclass
class Cell:
    """Distinct rows of one class in one group, and each model's chance to be right on them."""

    rows: int
    label: str
    old: float
    new: float
    disagree: float | None = None  # the chance that just one is right; by default, independent
    group: str = ""

    def chances(self) -> list[float]:
        """That both models are right, only the new, only the old, and neither."""
        both = self.old * self.new
        if self.disagree is not None:
            both = (self.old + self.new - self.disagree) / 2
        chances = [both, self.new - both, self.old - both, 1 - self.old - self.new + both]
        return [max(chance, 0) for chance in chances]  # rounding may leave a 0 just below it


@dataclass
class Scenario:
    cells: list[Cell]
    splits: int = 1  # how many splits are drawn, each from these cells
    copies: list[int] = field(default_factory=lambda: [1])  # a row occurs one of these many times

    def truth(self, measure: str) -> float:
        """The true change of one of the MEASURES."""
        old = np.array([cell.old for cell in self.cells])
        new = np.array([cell.new for cell in self.cells])
        if measure == "worst group":
            return new.min() - old.min()
        weights = np.array([cell.rows for cell in self.cells], float)
        if measure == "balanced classes":
            for label in OTHER:
                of_label = np.array([cell.label == label for cell in self.cells])
                weights[of_label] /= weights[of_label].sum()
        return np.average(new - old, weights=weights)


def two_classes(rows: int, old: float, new: float, disagree: float | None = None) -> list[Cell]:
    return [Cell(rows // 2, label, old, new, disagree) for label in OTHER]


def groups(cells: int, rows: int, old: list[float], new: list[float]) -> list[Cell]:
    """Cells with these accuracies, of which the last repeats. Two cells make a group."""
    old = old + old[-1:] * cells
    new = new + new[-1:] * cells
    labels = list(OTHER)
    return [Cell(rows, labels[i % 2], old[i], new[i], group=f"g{i // 2}") for i in range(cells)]


def rare_class(rare_rows: int, usual_rows: int) -> list[Cell]:
    return [Cell(rare_rows, "yes", 0.8, 0.8), Cell(usual_rows, "no", 0.97, 0.97)]


NO_GAIN = {
    "One split of 2,000 rows": Scenario(two_classes(2000, 0.8, 0.8, 0.2)),
    "One split of 100 rows": Scenario(two_classes(100, 0.85, 0.85, 0.2)),
    "700 rows, of which the models disagree on 1%": Scenario(two_classes(700, 0.9, 0.9, 0.01)),
    "8 splits of 300 rows": Scenario(two_classes(300, 0.8, 0.8, 0.2), splits=8),
    "20 cells of 50 rows, all alike": Scenario(groups(20, 50, [0.8], [0.8])),
    "100 cells of 12 rows, all alike": Scenario(groups(100, 12, [0.9], [0.9])),
    "120 rows, each copied 10 times": Scenario(two_classes(120, 0.8, 0.8, 0.2), copies=[10]),
    "300 rows, a tenth of them copied 30 times": Scenario(
        two_classes(300, 0.8, 0.8, 0.2), copies=[1] * 9 + [30]
    ),
    "A rare class: 15 of 1,000 rows": Scenario(rare_class(15, 985)),
    "3 splits with groups, copies and a rare class": Scenario(
        [Cell(15, "yes", 0.8, 0.8, group=g) for g in "ab"]
        + [Cell(120, "no", 0.9, 0.9, group=g) for g in "ab"],
        splits=3,
        copies=[1, 1, 4],
    ),
}

GAIN = {
    "5 points on 2,000 rows, disagreeing on a fifth": Scenario(two_classes(2000, 0.75, 0.8, 0.2)),
    "5 points on 500 rows, disagreeing on a fifth": Scenario(two_classes(500, 0.75, 0.8, 0.2)),
    "0.5 points on 700 rows, with none lost": Scenario(two_classes(700, 0.9, 0.905, 0.005)),
    "20 cells of 50 rows: 70% in all, against 70% in one and 90% in the rest": Scenario(
        groups(20, 50, [0.7], [0.7, 0.9])
    ),
    "4 cells of 150 rows: the worst rises from 50% to 75%": Scenario(
        groups(4, 150, [0.5, 0.9], [0.75, 0.9])
    ),
    "A rare class, 30 of 1,000 rows, rises from 30% to 90%": Scenario(
        [Cell(30, "yes", 0.3, 0.9), Cell(970, "no", 0.97, 0.97)]
    ),
}


def draw_split(scenario: Scenario, rng: np.random.Generator) -> tuple[Pairs, list[str], list[str]]:
    """The rows, the old model's answers and the new model's."""
    texts, labels, row_groups, old, new = [], [], [], [], []
    for number, cell in enumerate(scenario.cells):
        copies = rng.choice(scenario.copies, cell.rows)
        rows = np.repeat(np.arange(cell.rows), copies)
        outcomes = rng.choice(4, cell.rows, p=cell.chances())[rows].tolist()
        right, wrong = cell.label, OTHER[cell.label]
        texts += [f"{number} {row}" for row in rows.tolist()]
        labels += [right] * len(rows)
        row_groups += [cell.group] * len(rows)
        new += [(right, right, wrong, wrong)[outcome] for outcome in outcomes]
        old += [(right, wrong, right, wrong)[outcome] for outcome in outcomes]
    extra = {"group": row_groups} if any(row_groups) else {}
    return Pairs(texts, None, labels, extra), old, new


def trial(scenario: Scenario, rng: np.random.Generator) -> dict[str, Any]:
    """One verdict. It has no moved threshold to beat, which could only make advice rarer."""
    splits, old, new = {}, {}, {}
    for number in range(scenario.splits):
        name = f"split {number}"
        splits[name], old[name], new[name] = draw_split(scenario, rng)
    return verdict({"old": old, "new": new}, splits)


def simulate(scenario: Scenario, trials: int, seed: int = 0) -> tuple[float, dict[str, float]]:
    """The share of trials that advise the new model, and {measure: the share that it covers}."""
    rng = np.random.default_rng(seed)
    advised = 0
    covered: dict[str, list[bool]] = {}
    for _ in range(trials):
        judged = trial(scenario, rng)
        advised += judged["text"].startswith("Use new")
        for name, change in judged["changes"]["old"].items():
            measure = next((kind for kind in MEASURES if name.endswith(kind)), "accuracy")
            truth = scenario.truth(measure)
            covered.setdefault(measure, []).append(change["low"] <= truth <= change["high"])
    return advised / trials, {measure: float(np.mean(hits)) for measure, hits in covered.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    for title, scenarios in {"No true gain": NO_GAIN, "A true gain": GAIN}.items():
        rows = []
        for name, scenario in scenarios.items():
            advised, covered = simulate(scenario, args.trials, args.seed)
            rows.append([name, percent(advised), *(percent(covered.get(m)) for m in MEASURES)])
        header = [title, "advises the new model", *(f"covers: {measure}" for measure in MEASURES)]
        print(table(header, rows), end="\n\n", flush=True)


if __name__ == "__main__":
    main()

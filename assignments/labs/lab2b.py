"""Assignment 2's second experiment: your two rivals of IRM, in three worlds."""

import torch
from lab2 import joined, source, train_one_head
from rivals import conditional_entropy, invariant_features, rex_loss

TOLERANCE = 0.001
NAMES = {(): "nothing", (0,): "the cue", (1,): "the shortcut", (0, 1): "both"}
# How often the shortcut and the cue are right, in each of two sources.
WORLDS = {
    "A. The shortcut varies": [(0.97, 0.85), (0.87, 0.85)],
    "B. Nothing varies": [(0.92, 0.85), (0.92, 0.85)],
    "C. The cue varies": [(0.92, 0.90), (0.92, 0.80)],
}


def search(features, labels, env):
    for columns, name in NAMES.items():
        chosen = features[:, list(columns)]
        entropy = conditional_entropy(chosen, labels)
        gap = entropy - conditional_entropy(torch.column_stack([chosen, env]), labels)
        print(f"  A = {name:13} H(Y | A) {entropy:.3f}  gap {abs(gap):.4f}")
    found = invariant_features(features, labels, env, TOLERANCE)
    kept = "no set" if found is None else NAMES[tuple(found)]
    print(f"  The search keeps {kept}. V-REx, with weights (cue, shortcut):")


def main():
    for title, rates in WORLDS.items():
        print(f"{title}\n  (shortcut, cue) are right in {rates[0]} and {rates[1]} of the rows")
        features, labels, env = joined([source(shortcut, cue) for shortcut, cue in rates])
        search(features.long(), labels, env)
        train_one_head(rex_loss, features, labels, env, (0, 100, 10_000))
        print()


if __name__ == "__main__":
    main()

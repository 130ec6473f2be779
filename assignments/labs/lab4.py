"""Assignment 4's first experiment: your BAI on the toy, then three ablations, with three seeds."""

import argparse

import torch

from bai_min.shortcuts.overlap import overlaps
from bai_min.shortcuts.toy import ToyEncoder, ToyTokenizer, make_toy
from bai_min.stratify import partition
from bai_min.train import BasicRun, Hyperparameters, bai, search, stage_title

SEEDS = (0, 1, 2)
TOY = dict(epochs=5, lr=1e-2, penalty=(1000.0, 0.1), coarse_lr=1e-2, tries=5)


def at_random(run, n):
    return partition(torch.randint(n, (len(run.labels),)))


VARIANTS = {
    "BAI, 5 then 2": {},
    "random environments": {"stratifier": at_random},
    "no penalty": {"penalty": (0.0,)},
    "2 environments only": {"envs": (2,)},
}


def toy_run(rates, seed, stratifier=search, **changes):
    options = Hyperparameters(seed=seed, **TOY | changes)
    run = BasicRun(make_toy(rates, seed), options, ToyTokenizer(), ToyEncoder)
    run.stratifier = stratifier
    return run


def print_stages(run):
    scores = []
    for stage in run.stages:
        dev, ood = stage["accuracy"]["dev"], stage["accuracy"]["ood"]
        scores.append(f"{stage_title(stage['name'])} {100 * dev:4.1f} / {100 * ood:4.1f}")
    print(f"  seed {run.options.seed}: {'   '.join(scores)}", flush=True)


def print_environments(run):
    """The fine round's environments, smallest first, each with three of its rows."""
    train = run.splits["train"]
    overlap = overlaps(train)
    is_right = (run.reference.argmax(dim=1) == run.labels).float()
    membership = run.partitions[run.options.envs[0]]
    for rows in sorted((column.nonzero()[:, 0] for column in membership.T), key=len):
        print(f"\n{len(rows):,} rows. The reference is right in {is_right[rows].mean():.0%}.")
        for i in rows[:3].tolist():
            print(f"  {train.text_a[i]}")
            print(f"    {train.text_b[i]:42} {overlap[i]:.1f}  {train.labels[i]}")


def parse_with_toy_rates(parser):
    meaning = "how often each of one or two shortcuts is right (default: 0.95)"
    parser.add_argument("--toy-rates", type=float, nargs="+", default=[0.95], help=meaning)
    args = parser.parse_args()
    if len(args.toy_rates) > 2 or not all(0 <= rate <= 1 for rate in args.toy_rates):
        parser.error("--toy-rates takes one or two numbers, each from 0 to 1.")
    return args


def main():
    rates = parse_with_toy_rates(argparse.ArgumentParser(description=__doc__)).toy_rates

    print("A. Your BAI: accuracy after each stage, dev / ood, in percent")
    run = toy_run(rates, SEEDS[0])
    bai(run)
    print_stages(run)
    print("\nIts environments. A row has two texts, their overlap, and a label.")
    print_environments(run)

    print("\nB. Ablations")
    for name, changes in VARIANTS.items():
        print(name)
        for seed in SEEDS:
            run = toy_run(rates, seed, **changes)
            bai(run)
            print_stages(run)


if __name__ == "__main__":
    main()

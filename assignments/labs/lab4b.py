"""Assignment 4's second experiment: choose λ and the heads' votes without looking at `ood`."""

import argparse
from dataclasses import replace

import torch
from lab4 import parse_with_toy_rates, toy_run
from votes import environment_losses, fair_votes, place_rows

from bai_min.data import label_ids
from bai_min.evaluate import predict
from bai_min.stratify import dummy_gradient
from bai_min.train import find_environments, fine_round, naive

PENALTIES = (0.0, 100.0, 1000.0)
NEIGHBOURS = 50


def place_dev(run, membership):
    """Each dev row's environment, by the reference model's dummy gradient."""
    dev_labels = label_ids(run.splits["dev"], run.classes)
    dev_gradient = dummy_gradient(run.logits["reference"]["dev"], dev_labels)
    gradient = dummy_gradient(run.reference, run.labels)
    return place_rows(gradient, membership.argmax(dim=1), dev_gradient, NEIGHBOURS)


def head_logits(run, model, split):
    """(m, B, K): what each head says of each row of a split."""
    features = predict(model.encoder, run.tokens[split])
    return features @ model.heads.all().detach().mT


def accuracy(votes, logits, labels):
    predictions = torch.tensordot(votes, logits, dims=1).argmax(dim=1)
    return (predictions == labels).float().mean()


def report(run, model, dev_envs):
    """`dev_envs` has each dev row's environment in the partitions into 5 and into 2."""
    dev = head_logits(run, model, "dev"), label_ids(run.splits["dev"], run.classes)
    ood = head_logits(run, model, "ood"), label_ids(run.splits["ood"], run.classes)
    num_heads = len(model.heads.all())
    choices = {"equal": torch.full((num_heads,), 1 / num_heads)}
    for n, env in dev_envs.items():
        choices[f"fair to {n}"] = fair_votes(*dev, env).float()

    for name, votes in choices.items():
        worst = [environment_losses(votes, *dev, env).max() for env in dev_envs.values()]
        losses = "".join(f"{loss:6.2f}" for loss in worst)
        scores = f"{accuracy(votes, *dev):7.1%}{accuracy(votes, *ood):7.1%}"
        shown = " ".join(f"{vote:.2f}" for vote in votes)
        print(f"  {name:9}{losses}{scores}   {shown}", flush=True)


def experiment(run):
    naive(run, predict_train=True)
    memberships = {n: find_environments(run, n) for n in (5, 2)}
    dev_envs = {n: place_dev(run, membership) for n, membership in memberships.items()}
    for n, membership in memberships.items():
        print(f"{n} environments: {membership.sum(dim=0).long().tolist()} training rows")
        print(f"            and {dev_envs[n].bincount().tolist()} of dev")

    print("\n             worst loss    accuracy")
    print("             of 5  of 2    dev    ood   votes")
    for penalty in PENALTIES:
        print(f"The fine round with λ = {penalty:g}")
        run.options = replace(run.options, penalty=(penalty,))
        report(run, fine_round(run, memberships[5]), dev_envs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    args = parse_with_toy_rates(parser)
    experiment(toy_run(args.toy_rates, args.seed))


if __name__ == "__main__":
    main()

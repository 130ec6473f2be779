"""Assignment 4's second experiment: choose λ and the heads' votes without looking at `ood`."""

import io
from contextlib import redirect_stderr

import torch
from votes import environment_losses, fair_votes, place_rows

from bai_min.data import label_ids
from bai_min.evaluate import predict
from bai_min.output.messages import run_command
from bai_min.run import Run
from bai_min.run.options import Options, Parser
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
        worst = {n: environment_losses(votes, *dev, env).max() for n, env in dev_envs.items()}
        losses = ", ".join(f"of {n}: {loss:.2f}" for n, loss in worst.items())
        scores = f"dev {accuracy(votes, *dev):5.1%}  ood {accuracy(votes, *ood):5.1%}"
        shown = " ".join(f"{vote:.2f}" for vote in votes)
        print(f"  {name:9}  votes {shown}  worst dev loss {losses}  {scores}", flush=True)


def experiment(options):
    run = Run(Options(device="cpu", **options))
    naive(run, predict_train=True)
    memberships = {n: find_environments(run, n) for n in (5, 2)}
    dev_envs = {n: place_dev(run, membership) for n, membership in memberships.items()}
    for n, membership in memberships.items():
        sizes = membership.sum(dim=0).long().tolist()
        print(f"{n} environments: {sizes} training rows, {dev_envs[n].bincount().tolist()} of dev")

    for penalty in PENALTIES:
        print(f"The fine round with λ = {penalty:g}")
        attempt = run.fork(Options(device="cpu", penalty=(penalty,), **options))
        report(run, fine_round(attempt, memberships[5]), dev_envs)


def main():
    flags = "seed toy_rates max_train max_eval epochs tries stratify_steps"
    options = vars(Parser("python lab4b.py", __doc__, only=flags).parse_args())
    with redirect_stderr(io.StringIO()):  # the runs' progress would bury the results
        experiment(options)


if __name__ == "__main__":
    run_command(main)

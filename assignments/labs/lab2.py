"""Assignment 2's first experiment: IRMv1 and IRMv2 on two features, a cue and a shortcut."""

from functools import partial

import torch

from bai_min.irm import Heads, irmv1_loss, irmv2_loss

CUE = 0.85  # how often the first feature agrees with the label, everywhere
RATES = (0.97, 0.87)  # and the second, in each of the two sources
PERCENTS = torch.arange(100)  # a source has one row for each pair of these, with each label


def source(rate, cue=CUE):
    """Features (20000, 2) of ±1 and their labels, in exact proportions: no sampling noise."""
    shortcut_draw, cue_draw, labels = torch.cartesian_prod(PERCENTS, PERCENTS, torch.arange(2)).T
    cue_agrees = cue_draw < round(100 * cue)
    shortcut_agrees = shortcut_draw < round(100 * rate)
    agrees = torch.stack([cue_agrees, shortcut_agrees], dim=1)
    sign_of_label = (2.0 * labels - 1)[:, None]
    return torch.where(agrees, sign_of_label, -sign_of_label), labels


def joined(sources):
    """The features and the labels of all sources together, and each row's source."""
    features = torch.cat([features for features, _ in sources])
    labels = torch.cat([labels for _, labels in sources])
    env = torch.arange(len(sources)).repeat_interleave(len(labels) // len(sources))
    return features, labels, env


def minimise(loss, weight):
    optimizer = torch.optim.LBFGS([weight], max_iter=200, line_search_fn="strong_wolfe")

    def closure():
        optimizer.zero_grad()
        value = loss()
        value.backward()
        return value

    optimizer.step(closure)


def accuracy(log_odds, rows):
    """The accuracy of the mean head. log_odds is (heads, 2), for each unit of each feature."""
    features, labels = rows
    margins = features @ log_odds.mean(dim=0)
    return ((margins > 0) == labels).float().mean()


def report(name, weights):
    """Print the scores and each head's log-odds. weights is (heads, 2 classes, 2 features)."""
    log_odds = (weights[:, 1] - weights[:, 0]).detach()
    heads = "  ".join(f"({cue:+.2f}, {shortcut:+.2f})" for cue, shortcut in log_odds)
    train = accuracy(log_odds, source(sum(RATES) / 2))
    ood = accuracy(log_odds, source(0.5))
    print(f"  {name:10} train {train:.1%}  ood {ood:.1%}  {heads}")


def train_one_head(loss, features, labels, env, penalties):
    """Minimise loss(logits, labels, env, λ). Each λ starts from the last one's weights."""
    weight = torch.zeros(2, 2, requires_grad=True)

    def loss_with(penalty):
        return loss(features @ weight.T, labels, env, penalty)

    for penalty in penalties:
        minimise(partial(loss_with, penalty), weight)
        report(f"λ = {penalty}", weight[None])


def train_irmv2(title, features, labels, env):
    share = env.bincount() / len(env)
    print(f"\n{title} as environments ({share[0]:.0%} and {share[1]:.0%})")
    for penalty in (0.01, 1, 100):
        heads = Heads(torch.zeros(2, 2, 2))
        minimise(partial(irmv2_loss, heads, features, labels, env, share, penalty), heads.weight)
        report(f"λ = {penalty}", heads.weight)


def main():
    features, labels, by_source = joined([source(rate) for rate in RATES])
    shortcut_is_wrong = ((features[:, 1] > 0) != labels).long()

    print("Each (pair) is a head's weights on the cue and on the shortcut.")
    print("\nA. IRMv1, with the sources as environments. Each λ goes on from the last.")
    train_one_head(irmv1_loss, features, labels, by_source, (0, 10, 100, 1000, 10_000))
    train_irmv2("B. IRMv2, with the sources", features, labels, by_source)
    train_irmv2("C. IRMv2, with shortcut right or wrong", features, labels, shortcut_is_wrong)


if __name__ == "__main__":
    main()

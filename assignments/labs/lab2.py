"""Assignment 2's experiment: IRMv1 and IRMv2 on two features, a cause and a shortcut."""

import torch

from bai_min.irm import Heads, irmv1_loss, irmv2_loss

CAUSE = 0.85  # how often the first feature agrees with the label, everywhere
RATES = (0.97, 0.87)  # and the second, in each of the two sources


def source(rate):
    """Features (20000, 2) of ±1 and their labels, in exact proportions: no sampling noise."""
    i = torch.arange(200 * 100)
    labels = i % 2
    agree = torch.stack([i // 2 % 100 < round(100 * CAUSE), i // 200 < round(100 * rate)], 1)
    return ((2.0 * agree - 1) * (2 * labels - 1)[:, None]), labels


def minimise(loss, weight):
    optimizer = torch.optim.LBFGS([weight], max_iter=200, line_search_fn="strong_wolfe")

    def closure():
        optimizer.zero_grad()
        value = loss()
        value.backward()
        return value

    optimizer.step(closure)


def report(name, weights):
    """weights is (heads, 2, 2). Log-odds per unit of each feature, and the heads' joint vote."""
    odds = (weights[:, 1] - weights[:, 0]).detach()
    heads = "  ".join(f"({cause:+.2f}, {shortcut:+.2f})" for cause, shortcut in odds)
    scores = []
    for features, labels in (source(sum(RATES) / 2), source(0.5)):
        scores.append((((features @ odds.T).sum(1) > 0) == labels).float().mean())
    print(f"  {name:10} train {scores[0]:.1%}  ood {scores[1]:.1%}  (cause, shortcut): {heads}")


def main():
    features, labels = map(torch.cat, zip(*map(source, RATES), strict=True))
    by_source = torch.arange(len(labels)) * 2 // len(labels)
    by_agreement = ((features[:, 1] > 0) != labels).long()

    print("A. IRMv1, with the sources as environments. Each λ starts from the last one's weights.")
    weight = torch.zeros(2, 2, requires_grad=True)
    for penalty in (0, 10, 100, 1000, 10_000):
        minimise(lambda p=penalty: irmv1_loss(features @ weight.T, labels, by_source, p), weight)
        report(f"λ = {penalty}", weight[None])

    parts = ("B", "the sources", by_source), ("C", "shortcut right or wrong", by_agreement)
    for part, title, env in parts:
        share = env.bincount() / len(env)
        print(f"\n{part}. IRMv2, with {title} as environments ({share[0]:.0%} and {share[1]:.0%})")
        for penalty in (0.01, 1, 100):
            heads = Heads(torch.zeros(2, 2, 2))
            arguments = (heads, features, labels, env, share, penalty)
            minimise(lambda given=arguments: irmv2_loss(*given), heads.weight)
            report(f"λ = {penalty}", heads.weight)


if __name__ == "__main__":
    main()

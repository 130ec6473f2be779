"""What a run refuses before it trains, and what it warns of because a score could mislead."""

from collections.abc import Mapping, Sequence

from torch import Tensor

from ..data import InputError, Pairs, Tokens
from ..output.messages import note, warn
from .options import MAX_ENVS, Options
from .stratifiers import environment_names, label_told


def _check_classes(train: Pairs) -> None:
    if len(set(train.labels)) < 2:
        raise InputError(
            f"{train.source}: the training rows have only one class. Check --label and --max-train."
        )


def _check_options(options: Options, splits: Mapping[str, Pairs]) -> None:
    """Refuse options that cannot work on these rows."""
    train = splits["train"]
    _check_classes(train)
    if options.method == "bai" and max(options.envs) > len(train):
        raise InputError(f"--envs {max(options.envs)} is more than the {len(train)} training rows.")
    if options.select == "ood" and set(splits) <= {"train", "dev"}:
        raise InputError("--select ood needs an out-of-distribution split. Give --ood FILE.")
    if options.select == "worst-group" and "group" not in splits["dev"].extra:
        raise InputError("--select worst-group needs groups in dev. Give --group COLUMN.")
    if options.stratifier == "group" and not 0 < len(environment_names(options, train)) <= MAX_ENVS:
        raise InputError(f"--stratifier group needs --group, with up to {MAX_ENVS} values.")
    for pairs in splits.values():
        if (pairs.text_b is None) != (train.text_b is None):
            raise InputError(
                f"Of {train.source} and {pairs.source}, one has pairs and one single texts. "
                "Name the columns with --text-a and --text-b."
            )
    if options.stratifier == "overlap" and train.text_b is None:
        raise InputError("--stratifier overlap needs pairs of texts. Choose another.")


def _introduce_splits(
    splits: Mapping[str, Pairs], tokens: Mapping[str, Tokens], options: Options
) -> None:
    """Say how many rows each split has, and how many were cut short or are also in train."""
    training_texts = {hash((text_a, text_b)) for text_a, text_b, _ in splits["train"].rows()}
    for name, pairs in splits.items():
        line = f"{name}: {len(pairs):,} rows"
        truncated = tokens[name].truncated
        if truncated:
            line += f", {truncated:,} truncated to {options.max_length} tokens (--max-length)"
        if name != "train":
            shared = sum(hash((a, b)) in training_texts for a, b, _ in pairs.rows())
            if shared:
                line += f", {shared:,} shared with train"
        note(line)
    if options.preset == "laptop" and options.max_train and options.max_eval:
        note(
            f"The laptop preset samples at most {options.max_train:,} rows to train on "
            f"(--max-train), and {options.max_eval:,} of each other split (--max-eval)."
        )


def _warn_of_poor_partition(
    membership: Tensor, n: int, names: Sequence[str], labels: Tensor, options: Options
) -> None:
    """`n` environments were asked for. `names` has theirs, if the data itself defines them."""
    num_found = membership.shape[1]
    if num_found < n and not names:
        warn(f"only {num_found} of {n} environments have rows. The rest are dropped.")

    if options.stratifier == "auto":
        share_of_label = label_told(membership, labels)
        if share_of_label > 0.25:
            warn(
                f"the {n} environments split by label (they tell {share_of_label:.0%} of it), so "
                "each head can answer without the text, and the model may end with one class. "
                "--stratifier by-class prevents that."
            )

    smallest_share = float(membership.mean(dim=0).min())
    if smallest_share < 0.01:
        warn(
            f"the smallest of {n} environments has {smallest_share:.2%} of the rows, and weighs as "
            "much as any other. Fewer --stratify-steps or --envs keep it larger."
        )

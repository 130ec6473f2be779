"""Interventions on text: what they write, what a trial counts, and what adjust learns from them."""

import math
import random
from types import SimpleNamespace

import pytest
import torch
from pytest import approx
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.testing import assert_close

from bai_min import InputError, Pairs, fit
from bai_min.methods._made_rows import _order_loss
from bai_min.methods.removal_checks import _compare_rankings
from bai_min.run.classifier import Classifier
from bai_min.shortcuts import named
from bai_min.shortcuts.interventions import intervention_named, rate_of, run_trial
from bai_min.shortcuts.order import Order
from bai_min.shortcuts.terms import Terms, delete_phrase, terms_of

CITIES = ["rome", "oslo", "lima"]
MOODS = ("bad", "good")
SAME = ("no", "yes")


def reviews(rows, seed):
    """The adjective is right 80% of the time, and the country, where there is one, always."""
    rng = random.Random(seed)
    texts, labels = [], []
    for _ in range(rows):
        good = rng.random() < 0.5
        words = rng.choices("film book play show song".split(), k=4)
        words.append("fine" if good ^ (rng.random() < 0.2) else "dull")
        if rng.random() < 0.5:
            words.append("india" if good else "iraq")
        texts.append(" ".join(words))
        labels.append(MOODS[good])
    return Pairs(texts, None, labels)


def flights(rows, seed):
    """Two questions are the same if they have the same cities. No row has them the wrong way."""
    rng = random.Random(seed)
    text_a, text_b, labels = [], [], []
    for i in range(rows):
        cities = rng.sample(CITIES, 3)
        text_a.append("from {} to {}".format(*cities))
        text_b.append(text_a[-1] if i % 2 else f"to {cities[2]}")
        labels.append(SAME[i % 2])
    return Pairs(text_a, text_b, labels)


class Letters:
    """A tokenizer whose tokens are letters."""

    pad_token_id = 0
    padding_side = "right"

    def __call__(self, text_a, text_b, max_length, **_):
        texts = map("|".join, zip(text_a, text_b, strict=True)) if text_b else text_a
        return {"input_ids": [list(map(ord, text[:max_length])) for text in texts]}


class Rule(torch.nn.Module):
    """Reads those letters, and gives the second class where the rule holds."""

    def __init__(self, rule):
        super().__init__()
        self.rule = rule
        self.margin = torch.nn.Parameter(torch.tensor([0.0, 4.0]))

    def forward(self, inputs):
        texts = ["".join(map(chr, filter(None, ids))) for ids in inputs["input_ids"].tolist()]
        return torch.stack([self.margin * (self.rule(*t.split("|")) - 0.5) for t in texts])


def model_of(rule, classes=MOODS, letters=1000):
    """A Classifier that reads this many letters, and answers by a rule of a row's texts."""
    files = SimpleNamespace(positions=letters, check=lambda *_: None)
    return Classifier("rule", Rule(rule), Letters(), list(classes), letters, files=files)


def trial(name, pairs, model, rows=100):
    return run_trial(intervention_named(name, pairs, model.classes), pairs, model, 0, rows)


# Terms


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_terms_come_from_a_file_or_a_list(encoding, tmp_path):
    path = tmp_path / "a,b.txt"
    path.write_bytes("Perú\r\n\r\n  South   Sudan \nperú\nKorea, North\n".encode(encoding))
    assert terms_of(f"words:{path}") == ["Perú", "South Sudan", "Korea, North"]
    assert terms_of("words:C,C++, C# ,") == ["C", "C++", "C#"]


@pytest.mark.parametrize(
    "content, message",
    [
        (None, "there is no file"),
        (b"India,Iraq\n", "a line of its own"),
        (b"India\nPer\xfa\n", "line 2: this is not UTF-8"),
        ("India\nIraq\n".encode("utf-16"), "line 1: this is not UTF-8"),
        (b"India\t0.9\nIraq\t0.1\n", "line 1: this is more than a term"),
    ],
)
def test_a_bad_file_of_terms_is_refused(content, message, tmp_path):
    if content:
        (tmp_path / "terms.txt").write_bytes(content)
    with pytest.raises(InputError, match=message):
        terms_of(f"words:{tmp_path / 'terms.txt'}")


@pytest.mark.parametrize(
    "text, found",
    [
        ("Indiana, INDIA's south  sudan", ["India", "South Sudan"]),
        ("tell us of the US", ["US"]),
        ("tell us", []),
        ("c++ or Sudan", ["C++", "Sudan"]),
        ("我在中国工作", ["中国"]),
        ("भारतीय", []),
    ],
)
def test_terms_are_found_as_whole_words(text, found):
    terms = Terms(["India", "Sudan", "South Sudan", "US", "C++", "中国", "भारत"])
    assert terms.found_in([text]) == found


def test_a_term_is_replaced_in_both_texts_alike_and_two_terms_stay_two():
    terms = Terms(["India", "Iraq", "Peru"])
    row = ["india beat Iraq", "Iraq lost to India."]
    versions = terms.versions(row, random.Random(0))
    assert sorted(versions) == [
        ["India beat Iraq", "Iraq lost to India."],
        ["Peru beat Iraq", "Iraq lost to Peru."],
    ]
    shuffled = {tuple(terms.shuffled(row, random.Random(seed))) for seed in range(60)}
    different = [(x, y) for x in terms.terms for y in terms.terms if x != y]
    assert shuffled == {(f"{x} beat {y}", f"{y} lost to {x}.") for x, y in different}


def test_a_row_without_a_term_gives_a_short_context_with_each_at_one_place():
    text = " ".join(f"w{i}" for i in range(40))
    for seed in range(20):
        versions = Terms(list("abcdef")).versions([text], random.Random(seed))
        columns = list(zip(*(text.split() for (text,) in versions), strict=True))
        assert sorted(len(set(column)) for column in columns) == [1] * (len(columns) - 1) + [4]
        assert 3 <= len(columns) <= 9


# Order


def test_the_four_versions_of_a_pair():
    order = Order(flights(100, 0), SAME)
    a, b = "From Rome to Oslo?", "Go from Rome, to Oslo."
    new_a, new_b = "From Oslo to Rome?", "Go from Oslo, to Rome."
    same, *changed, both = order.versions([a, b], random.Random(0))
    assert order.label == "yes"
    assert (same, both) == ([a, b], [new_a, new_b])
    assert sorted(changed) == [[new_a, b], [a, new_b]]


def test_words_whose_exchange_keeps_the_meaning_are_left_alone():
    texts = ["rome and oslo", "rome oslo", "rome to oslo to rome", "rome to oslo", "rome to oslo"]
    pairs = Pairs(texts, texts, ["yes"] * 4 + ["no"])
    assert Order(flights(100, 0), SAME).usable(pairs) == [3]


def test_the_two_words_that_are_most_alike_are_exchanged():
    texts = ["the cat will sleep", "the dog will run", "the cow will eat"] * 5 + ["the"] * 5
    order = Order(Pairs(texts, texts, ["entailment"] * 20), ["entailment"])
    text = "the cat will eat the dog"
    assert order.versions([text, text], random.Random(0))[3][0] == "the dog will eat the cat"


def test_the_loss_of_not_that_label_with_three_classes():
    p = torch.tensor([[0.2, 0.7, 0.1], [0.3, 0.4, 0.3], [0.8, 0.1, 0.1], [0.25, 0.5, 0.25]])
    expected = -math.log(0.7 * 0.6 * 0.9 * 0.5) / 4
    assert _order_loss(p.log() + 3, 1).item() == approx(expected)


# Trials


def test_a_trial_of_terms_counts_the_answers_that_change():
    rows = reviews(300, 0)
    biased = trial("words:India,Iraq", rows, model_of(lambda a: "India" in a), rows=50)
    fair = trial("words:India,Iraq", rows, model_of(lambda a: "fine" in a))
    assert (biased.rate["rows"], biased.rate["rate"], fair.rate["rate"]) == (50, 1, 0)
    example = biased.examples[0]
    assert example["before"][1] is None
    assert ("India" in example["before"][0]) == (example["p_before"][1] > 0.5)
    assert ("India" in example["after"][0]) == (example["p_after"][1] > 0.5)


def test_a_trial_of_a_word_inserts_or_deletes_it_and_counts_copies_once():
    rows = Pairs(["a bird", "a dull bird", "a cat", "dull"] * 9, None, ["good"] * 36)
    rate = trial("word:bird", rows, model_of(lambda a: "bird" in a and "dull" not in a)).rate
    assert (rate["rows"], rate["rate"]) == (4, 0.5)


@pytest.mark.parametrize("name", ["word:india", "words:India,Iraq"])
def test_a_change_that_the_model_does_not_read_is_no_evidence(name):
    early = [f"India {i} and so on and so on" for i in range(5)]
    late = [f"{i} and so on and so on India" for i in range(20)]
    model = model_of(lambda a: "India" in a, letters=12)
    rate = trial(name, Pairs(early + late, None, ["good"] * 25), model).rate
    assert (rate["rows"], rate["rate"]) == (5, 1)


def test_a_row_that_is_only_the_word_leaves_nothing_to_answer():
    rows = Pairs(["bird", "a bird"], None, ["good"] * 2)
    assert trial("word:bird", rows, model_of(lambda a: "bird" in a)).rate["rows"] == 1


@pytest.mark.parametrize(
    "rule, rate",
    [
        (lambda a, b: a == b, 0),
        (lambda a, b: set(a.split()) == set(b.split()), 1),
        (lambda a, b: False, 1),  # never to say "the same" is no success
    ],
)
def test_a_trial_of_order_counts_the_answers_that_should_change_and_do_not(rule, rate):
    assert trial("order", flights(100, 0), model_of(rule, SAME)).rate["rate"] == rate


def test_the_interval_of_a_rate_is_clopper_and_pearsons():
    assert rate_of([True] * 3 + [False] * 7) == approx(
        {"rows": 10, "rate": 0.3, "low": 0.06674, "high": 0.65245}, abs=1e-5
    )
    assert rate_of([False] * 50)["high"] == approx(1 - 0.025 ** (1 / 50))
    assert rate_of([]) == {"rows": 0, "rate": None, "low": 0, "high": 1}


def test_a_ranking_is_worse_only_beyond_chance():
    torch.manual_seed(0)
    labels = torch.arange(300) % 2
    names = [MOODS[k] for k in labels]

    def logits(signal):
        return torch.stack([torch.zeros(300), signal * labels + torch.randn(300)], dim=1)

    blind = _compare_rankings(logits(2), logits(0), names, MOODS)
    assert blind["worse"] and blind["rows"] == 300
    assert (blind["before"], blind["after"]) == approx((0.92, 0.5), abs=0.06)
    alarms = [_compare_rankings(logits(1), logits(1), names, MOODS)["worse"] for _ in range(6)]
    assert sum(alarms) <= 1
    assert _compare_rankings(logits(2), logits(0), ["good"] * 300, MOODS) is None


# Training


def adjusted(data, **options):
    return fit(data, method="adjust", **options).metrics


@pytest.fixture(scope="module")
def biased(tmp_path_factory):
    """A run whose model prefers India to Iraq."""
    out = tmp_path_factory.mktemp("biased") / "run"
    fit(reviews(600, 0), model="toy", method="naive", out=out)
    return out


def test_a_repair_makes_terms_alike_that_its_rows_never_mention(biased):
    rows = reviews(1000, 1)
    rows = rows.take([i for i, text in enumerate(rows.text_a) if len(text.split()) == 5])
    name = "words:India,Iraq"
    run = adjusted({"train": rows, "dev": reviews(400, 2)}, repair=biased, shortcut=name, lr=1e-2)
    assert run["removed"][name]["before"]["low"] > 0.8
    assert run["removed"][name]["after"]["high"] < 0.2
    # Here the country really does tell the label, so the rows that have one are now ranked worse.
    ranking = run["ranking"][name]
    assert ranking["worse"] and ranking["before"] == 1 and ranking["after"] > 0.7


def test_a_removal_of_no_strength_is_seen_to_fail(biased):
    data = {"train": reviews(600, 0), "dev": reviews(200, 1)}
    run = adjusted(data, repair=biased, shortcut="words:India,Iraq", strength=0, steps=10)
    assert run["removed"]["words:India,Iraq"]["after"]["low"] > 0.8


def test_a_removal_is_not_checked_on_copies_of_training_rows():
    train = Pairs(["a bird", "a cat"] * 5, None, [*MOODS] * 5)
    dev = Pairs(["a bird", "a cat", "a dog"], None, [*MOODS, "good"])
    run = adjusted({"train": train, "dev": dev}, model="toy", shortcut="word:bird", steps=1)
    assert run["removed"]["word:bird"]["after"]["rows"] == 1


@pytest.fixture(scope="module")
def city_bert(tmp_path_factory):
    from transformers import BertConfig, BertModel, BertTokenizer

    path = tmp_path_factory.mktemp("city_bert")
    vocab = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "from", "to", *CITIES]
    BertTokenizer(vocab={word: i for i, word in enumerate(vocab)}).save_pretrained(path)
    sizes = dict(hidden_size=32, intermediate_size=64, num_attention_heads=4, num_hidden_layers=2)
    torch.manual_seed(0)
    config = BertConfig(vocab_size=len(vocab), initializer_range=0.15, **sizes)
    BertModel(config).save_pretrained(path)
    return str(path)


def test_a_model_learns_that_order_matters(city_bert):
    data = {"train": flights(400, 0), "dev": flights(200, 1)}
    # This BERT is not pretrained, and learns order only if made rows count as much as real ones.
    options = dict(steps=250, batch_size=8, lr=3e-3, dropout=0, strength=4)
    run = adjusted(data, model=city_bert, shortcut="order", **options)
    assert run["removed"]["order"]["before"]["rate"] > 0.6
    assert run["removed"]["order"]["after"]["rate"] < 0.1
    assert run["stages"][-1]["accuracy"]["dev"] > 0.9


ALL_THREE = dict(
    method="adjust", shortcut=["order", "words:rome,oslo,riga", "word-b:to", "overlap"]
)


def test_the_parts_of_a_step_add_up_to_the_whole(city_bert):
    data = {"train": flights(14, 0), "dev": flights(8, 1)}  # so few that a step repeats some rows
    options = ALL_THREE | dict(model=city_bert, steps=3, batch_size=11, dropout=0, lr=1e-3)
    whole = fit(data, **options, precision="float32")
    parts = fit(data, **options, precision="float32", accumulate=3)
    assert_close(parts.logits, whole.logits, atol=1e-4, rtol=0)


def test_a_run_with_made_rows_resumes_exactly(tmp_path):
    data = {"train": flights(60, 0), "dev": flights(20, 1)}
    options = ALL_THREE | dict(model="toy", steps=5, checkpoint_every=0)
    whole = fit(data, **options)

    def stop_within_adjust(*_):
        if (tmp_path / "run/checkpoints/adjust.pt").exists():
            raise KeyboardInterrupt

    with register_optimizer_step_post_hook(stop_within_adjust), pytest.raises(KeyboardInterrupt):
        fit(data, **options, out=tmp_path / "run")
    resumed = fit(data, **options, out=tmp_path / "run")
    assert_close(resumed.logits, whole.logits, atol=0, rtol=0)
    assert resumed.metrics["removed"] == whole.metrics["removed"]
    assert list(whole.metrics["removed"]) == ["order", "words:rome,oslo,riga", "word-b:to"]


@pytest.mark.parametrize(
    "rows, name, message",
    [
        (reviews(50, 0), "order", "for single texts"),
        (reviews(50, 0), "words:India", "no file"),
        (reviews(50, 0), "words:India,INDIA", "two or more different terms"),
        (reviews(50, 0), "word:fine++", "would mean 'fine'"),
        (reviews(50, 0), "word:#fine", "would mean 'fine'"),
        (reviews(50, 0), "word:film,book", "would mean 'film book'"),
        (reviews(50, 0), "word:!", "names no word"),
        (Pairs(["a b"] * 50, ["a c"] * 50, [*SAME] * 25), "order", "points to none"),
        (Pairs(["a"] * 50, ["b", "a"] * 25, [*SAME] * 25), "order", "share two"),
    ],
)
def test_what_cannot_be_removed_is_refused_before_training(rows, name, message, tmp_path):
    with pytest.raises(InputError, match=message):
        fit(rows, model="toy", method="adjust", shortcut=name, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


# Words


def test_an_emoji_is_set_like_any_word():
    pairs = Pairs(["so🐦 good 🐦🐦", "so good"] * 10, None, ["x"] * 20)
    assert named.strata("word:🐦", pairs).tolist() == [1, 0] * 10
    assert set(named.set_word("word:🐦", pairs, [False] * 20).text_a) == {"so good"}
    put_back = named.set_word("word:🐦", pairs, [True] * 20)
    assert set(put_back.text_a) == {"🐦 so good", "so 🐦 good", "so good 🐦"}


def test_deleting_a_phrase_deletes_those_that_this_brings_together():
    text = "a did did not not " * 500
    assert delete_phrase(text, ["did", "not"]) == ("a " * 500, ["did not"] * 1000)

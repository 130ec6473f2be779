"""Scores, and the command that scores anyone's model or predictions."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from pytest import approx
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from bai_min import fit
from bai_min.commands.evaluate import main as evaluate_command
from bai_min.evaluate import answers, auc, matching_offsets, score
from bai_min.reader.tasks import TASKS

NLI, FEVER = TASKS["mnli"].labels, TASKS["fever"].labels


def test_the_argmax_comes_before_the_merge():
    logits = torch.tensor([[0.4, 0.3, 0.3], [0.3, 0.3, 0.4]]).log()
    labels = ["entailment", "non-entailment"]
    assert answers(logits, NLI, labels) == labels


def test_an_oracle_scores_100_on_hans_and_a_constant_50(labelled):
    hans = labelled("entailment", "non-entailment", "non-entailment", "entailment")
    oracle = score(torch.eye(3)[[0, 1, 2, 0]], NLI, hans)
    constant = score(torch.eye(3)[[0, 0, 0, 0]], NLI, hans)
    assert (oracle["accuracy"], oracle["auc"]) == (1, 1)
    assert (constant["accuracy"], constant["auc"], constant["majority"]) == (0.5, 0.5, 0.5)
    assert constant["per_class"] == {"entailment": 1, "non-entailment": 0}


def test_a_class_that_the_split_lacks_is_a_wrong_answer_and_no_part_of_the_auc(labelled):
    logits = torch.tensor([[1.0, 0, 9], [0, 1, 0]])
    scores = score(logits, FEVER, labelled("SUPPORTS", "REFUTES"))
    assert (scores["per_class"], scores["auc"]) == ({"REFUTES": 1, "SUPPORTS": 0}, 1)


@pytest.mark.parametrize("seed", range(5))
def test_auc_counts_pairs(seed):
    torch.manual_seed(seed)
    scores, positive = torch.randint(6, (50,)).float(), torch.rand(50) < 0.4
    wins = [(a > b) + (a == b) / 2 for a in scores[positive] for b in scores[~positive]]
    assert auc(scores, positive) == approx(sum(wins) / len(wins))


@pytest.mark.parametrize("classes", [2, 3, 5])
def test_the_control_exposes_a_method_that_only_moves_the_threshold(classes):
    torch.manual_seed(classes)
    naive = torch.randn(2000, classes)
    method = naive + torch.randn(classes)
    moved = naive + matching_offsets(naive, method)
    assert (moved.argmax(1) == method.argmax(1)).float().mean() > 0.99


def test_the_published_bert_predictions_on_hans(command, real):
    predictions, hans = real("layouts/hans_bert_predictions.txt"), real("mnli/hans.jsonl")
    _, out, _ = command(evaluate_command, "--predictions", predictions, "--file", hans, "--json")
    scores = json.loads(out)["file"]
    assert (scores["rows"], scores["accuracy"]) == (3028, approx(0.5479, abs=5e-5))
    assert len(scores["by_subcase"]) == 30
    assert {
        k: [round(100 * x, 1) for x in v.values()] for k, v in scores["by_heuristic"].items()
    } == {
        "lexical_overlap": [93.7, 16.1],
        "subsequence": [99.8, 3.6],
        "constituent": [98.8, 16.7],
    }


@pytest.fixture
def classifier(tiny_bert, tmp_path, splits):
    """Saves one classifier with its classes in any order, beside a file that it gets all right."""
    torch.manual_seed(0)
    model = AutoModelForSequenceClassification.from_pretrained(tiny_bert, num_labels=3).eval()
    tokenizer, pairs = AutoTokenizer.from_pretrained(tiny_bert), splits["dev"]
    inputs = tokenizer(pairs.text_a, pairs.text_b, padding=True, return_tensors="pt")
    model.classifier.bias.data -= model(**inputs).logits.mean(0).detach()
    said = [NLI[k] for k in model(**inputs).logits.argmax(1)]
    assert set(said) == set(NLI)
    rows = zip(pairs.text_a, pairs.text_b, said, strict=True)
    lines = ["premise,hypothesis,label", *map(",".join, rows)]
    (tmp_path / "dev.csv").write_text("\n".join(lines), encoding="utf-8")

    def save(order, names):
        for parameter in model.classifier.parameters():
            parameter.data = parameter.data[order]
        model.config.id2label = dict(enumerate(names))
        model.save_pretrained(tmp_path / "model")
        tokenizer.save_pretrained(tmp_path / "model")

    return save


@pytest.mark.parametrize("task", [[], ["--task", "mnli"]])
def test_labels_are_matched_by_name(command, classifier, task):
    classifier([2, 1, 0], ["CONTRADICTION", "Neutral", "ENTAILMENT"])
    arguments = ["--file", "dev.csv", "--json", *task]
    _, out, _ = command(evaluate_command, "model", *arguments, "--save-predictions", "said.csv")
    assert json.loads(out)["file"]["accuracy"] == 1
    _, out, _ = command(evaluate_command, "--predictions", "said.csv", *arguments)
    assert json.loads(out)["file"]["accuracy"] == 1


def test_unnamed_classes_need_their_order_stated(command, classifier):
    classifier([1, 2, 0], ["LABEL_0", "LABEL_1", "LABEL_2"])
    arguments = ["model", "--file", "dev.csv", "--json"]
    status, _, err = command(evaluate_command, *arguments)
    assert status == 2 and "--model-labels" in err
    _, out, _ = command(evaluate_command, *arguments, "--model-labels", *NLI[1:], NLI[0])
    assert json.loads(out)["file"]["accuracy"] == 1


def test_predictions_never_overwrite_another_file(command, classifier, tmp_path):
    classifier([0, 1, 2], NLI)
    before = (tmp_path / "dev.csv").read_bytes()
    status, _, _ = command(
        evaluate_command, "model", "--file", "dev.csv", "--save-predictions", "dev.csv"
    )
    assert status == 2 and (tmp_path / "dev.csv").read_bytes() == before


def test_an_encoder_without_a_classifier_is_not_scored(command, tiny_bert):
    status, _, err = command(evaluate_command, tiny_bert, "--task", "toy")
    assert status == 2 and "no classifier" in err


def write(name, header, *columns):
    lines = [header, *(",".join(map(str, row)) for row in zip(*columns, strict=True))]
    Path(name).write_text("\n".join(lines), encoding="utf-8")
    return name


def scores_of(command, *arguments):
    status, out, err = command(evaluate_command, *arguments, "--json")
    assert status == 0, err
    return json.loads(out)["file"]


def test_the_auc_of_predictions_comes_from_their_probabilities_or_not_at_all(command):
    rows = write("rows.csv", "text,label", "abcd", ["bad", "bad", "good", "good"])
    said = ["bad", "bad", "bad", "good"]
    write("ranked.csv", "p_bad,p_good,prediction", [0.9, 0.8, 0.6, 0.1], [0.1, 0.2, 0.4, 0.9], said)
    ranked = scores_of(command, "--predictions", "ranked.csv", "--file", rows)
    assert (ranked["accuracy"], ranked["auc"]) == (0.75, 1)
    hard = write("hard.csv", "prediction", said)
    assert "auc" not in scores_of(command, "--predictions", hard, "--file", rows)


def test_a_class_that_is_only_predicted_counts_in_macro_f1_once_it_is_listed(command):
    flags = ["--file", write("rows.csv", "text,label", "wxyz", "abab")]
    flags += ["--predictions", write("said.csv", "prediction", "abac")]
    status, _, err = command(evaluate_command, *flags)
    assert status == 2 and "--labels" in err
    scores = scores_of(command, *flags, "--labels", "a", "b", "c")
    assert scores["accuracy"] == 0.75 and scores["macro_f1"] == approx((1 + 2 / 3 + 0) / 3)


STARS = ["awful", "poor", "fine", "good", "superb"]


def stars(name, most, rows):
    numbers = [i % most + 1 for i in range(rows)]
    texts = [f"{STARS[n - 1]} star{n} level{n} {name[:2]}{i}" for i, n in enumerate(numbers)]
    return write(name, "text,label,corrected", texts, numbers, [6 - n for n in numbers])


def test_what_a_label_means_is_stored_with_the_run_and_a_flag_is_still_obeyed(command):
    fit(train=stars("train.csv", 5, 300), labels=STARS, model="toy", epochs=8, out="run")
    test = ["run", "--file", stars("no-five.csv", 4, 40)]
    assert scores_of(command, *test)["per_class"] == dict.fromkeys(STARS[:4], 1)
    assert scores_of(command, *test, "--label", "corrected")["accuracy"] == 0.25
    status, out, err = command(evaluate_command, *test, "--label", "corected")
    assert (status, out) == (2, "") and "corected" in err


def test_a_tasks_training_rows_are_scored_whole(command, classifier, tmp_path):
    classifier([0, 1, 2], NLI)
    (tmp_path / "mnli").mkdir()
    for split in TASKS["mnli"].splits:
        shutil.copy("dev.csv", f"mnli/{split}.csv")
    flags = "model --task mnli --data-dir . --split train --json".split()
    assert json.loads(command(evaluate_command, *flags)[1])["train"]["rows"] == 150


def test_help_fits_two_screens(command):
    status, page, _ = command(evaluate_command, "--help")
    assert status == 0 and len(page.splitlines()) <= 48 and "--against" in page
    assert "--model-labels" in command(evaluate_command, "--help-all")[1]

"""Hugging Face models go in unchanged in their mathematics, and come out as ordinary models."""

import copy
import shutil

import pytest
import torch
import torch.nn.functional as F
from pytest import approx
from torch.testing import assert_close
from transformers import (
    AutoConfig,
    AutoModel,
    AutoModelForSequenceClassification,
    AutoTokenizer,
    pipeline,
)

from bai_min import InputError, fit
from bai_min.data import Features
from bai_min.reader import read_pairs
from bai_min.run import passes
from bai_min.run.classifier import Classifier
from bai_min.run.encoders import load_encoder, load_tokenizer
from bai_min.run.folder import Store
from bai_min.run.speed import CheapDropout, speed_up
from bai_min.train import BasicRun, Hyperparameters

CPU = torch.device("cpu")


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("lengths", [[9, 4, 6], [9, 9, 9]])
@pytest.mark.parametrize("kind", ["bert", "roberta", "xlm-roberta", "electra", "distilbert"])
def test_the_speed_ups_leave_logits_and_gradients_as_they_are(kind, lengths, training, monkeypatch):
    def dropout(x, training):  # the same for both models: every third place of the last axis
        return 1.5 * x * (torch.arange(x.shape[-1]) % 3 != 1) if training else x

    monkeypatch.setattr(F, "dropout", lambda x, p, training, inplace=False: dropout(x, training))
    monkeypatch.setattr(CheapDropout, "forward", lambda self, x: dropout(x, self.training))
    torch.manual_seed(0)
    sizes = dict(hidden_size=16, num_attention_heads=2, num_hidden_layers=2, vocab_size=30)
    config = AutoConfig.for_model(kind, initializer_range=0.2, **sizes)
    plain = AutoModelForSequenceClassification.from_config(config, attn_implementation="eager")
    for name, weight in plain.train(training).named_parameters():
        if name.endswith("bias"):  # they start at zero, which would hide a forgotten one
            torch.nn.init.normal_(weight, std=0.2)
    speed_up(fast := copy.deepcopy(plain), CPU)
    assert list(fast.state_dict()) == list(plain.state_dict())  # as checkpoints have them
    mask = (torch.arange(9) < torch.tensor(lengths)[:, None]).long()
    ids, results = torch.randint(3, 30, (3, 9)), []
    for model in (plain, fast):
        logits = model(input_ids=ids, attention_mask=mask).logits
        results.append([logits, *torch.autograd.grad(logits.square().sum(), model.parameters())])
    assert_close(*results, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("p", [0.1, 0.5, 0.9])
def test_cheap_dropout_drops_independently_at_its_rate(p):
    torch.manual_seed(0)
    out = CheapDropout(p)(torch.ones(100_000, 4))
    assert out.unique().tolist() == approx([0, 1 / (1 - p)])
    assert (out == 0).float().mean(0).tolist() == approx([p] * 4, abs=0.005)
    assert_close(out.T.corrcoef(), torch.eye(4), atol=0.02, rtol=0)


def exported_logits(folder, pairs):
    classify = pipeline("text-classification", str(folder), top_k=None, function_to_apply="none")
    said = classify([{"text": a, "text_pair": b} for a, b, _ in pairs.rows()])
    return torch.tensor([[s["score"] for s in sorted(r, key=lambda s: s["label"])] for r in said])


@pytest.mark.parametrize("method", ["bai", "self-debias", "learned-mixin"])
def test_the_exported_model_gives_the_same_logits_in_a_pipeline(
    splits, tiny_bert, tmp_path, method
):
    result = fit(splits, model=tiny_bert, method=method, epochs=1, lr=1e-2, out=tmp_path)
    logits = exported_logits(tmp_path / "model", splits["ood"].take(range(10)))
    assert_close(logits, result.logits["final"]["ood"][:10])
    config = (tmp_path / "model/config.json").read_text(encoding="utf-8")
    assert "bai_min" not in config


@pytest.mark.pretrained
def test_a_pretrained_encoder_learns_through_every_stage(splits, tmp_path):
    result = fit(splits, preset="small", epochs=8, lr=1e-3, out=tmp_path)
    accuracy = {stage["name"]: stage["accuracy"]["dev"] for stage in result.metrics["stages"]}
    assert list(accuracy) == ["reference", "fine", "coarse"] and accuracy["reference"] > 0.75
    logits = exported_logits(tmp_path / "model", splits["ood"].take(range(10)))
    assert_close(logits, result.logits["final"]["ood"][:10], atol=1e-4, rtol=0)


def test_a_folder_without_its_tokenizer_is_refused(tiny_bert, tmp_path):
    shutil.copytree(tiny_bert, tmp_path / "bare", ignore=shutil.ignore_patterns("token*", "vocab*"))
    with pytest.raises(InputError, match="tokenizer"):
        load_tokenizer(str(tmp_path / "bare"), 128)


def test_a_half_precision_checkpoint_is_trained_in_float32(tiny_bert, tmp_path):
    AutoModel.from_pretrained(tiny_bert).half().save_pretrained(tmp_path)
    assert {p.dtype for p in load_encoder(str(tmp_path), 0.1, CPU).parameters()} == {torch.float32}


def test_a_models_own_code_is_not_run(tmp_path):
    config = '{"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}'
    (tmp_path / "config.json").write_text(config, encoding="utf-8")
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')", encoding="utf-8")
    with pytest.raises(InputError, match="own code"):
        load_tokenizer(str(tmp_path), 128)
    assert not (tmp_path / "ran").exists()


@pytest.fixture
def saved(tiny_bert, tmp_path):
    """Saves a tiny random classifier of some kind with the tiny BERT's tokenizer, and some rows."""
    tokenizer = AutoTokenizer.from_pretrained(tiny_bert, eos_token="[SEP]")
    tokenizer.model_input_names = ["input_ids", "attention_mask"]
    rows = [
        f"the {'doctor ' * (i % 9)},bad\nthe [SEP] judge {'the ' * 99 * (i == 0)},good"
        for i in range(9)
    ]
    (tmp_path / "rows.csv").write_text("\n".join(["text,label", *rows]), encoding="utf-8")

    def save(kind, **changes):
        sizes = dict(vocab_size=len(tokenizer), hidden_size=16, num_attention_heads=2)
        sizes |= dict(num_hidden_layers=1, id2label={0: "bad", 1: "good"}, eos_token_id=3)
        config = AutoConfig.for_model(kind, **sizes | changes)
        torch.manual_seed(0)
        model = AutoModelForSequenceClassification.from_config(config).eval()
        for part in (model, tokenizer):
            part.save_pretrained(tmp_path / "model")
        return str(tmp_path / "model"), str(tmp_path / "rows.csv")

    return save


BART = dict(pad_token_id=0, decoder_layers=1, decoder_attention_heads=2, encoder_ffn_dim=8)
T5 = dict(pad_token_id=0, decoder_start_token_id=0, d_kv=8, d_ff=8, num_decoder_layers=1)


@pytest.mark.parametrize(
    "kind, changes", [("gpt2", {}), ("bart", BART), ("t5", T5), ("bert", {"return_dict": False})]
)
def test_other_kinds_of_model_train_export_and_score(saved, kind, changes, tmp_path):
    model, rows = saved(kind, **changes)
    how = dict(train=rows, dev=rows, max_length=32, epochs=1, out=tmp_path / "run")
    result = fit(model=model, method="self-debias", **how)
    alone = Classifier(str(tmp_path / "run")).logits(read_pairs(rows), batch_size=1)
    assert_close(alone, result.logits["final"]["dev"], atol=1e-4, rtol=0)
    classify = pipeline("text-classification", str(tmp_path / "run/model"))
    assert classify.tokenizer.model_max_length == 32
    assert classify("the " * 2000, truncation=True)[0]["label"] in ("bad", "good")
    assert len({path.stat().st_mode for path in (tmp_path / "run/model").iterdir()}) == 1


@pytest.mark.parametrize("kind, most", [("bert", 20), ("roberta", 18)])
def test_long_texts_are_cut_to_the_models_positions(saved, kind, most):
    model, rows = saved(kind, max_position_embeddings=20)
    classifier = Classifier(model, max_length=500)
    assert classifier.max_length == most and len(classifier.logits(read_pairs(rows))) == 18
    with pytest.raises(InputError, match=f"at most {most}"):
        load_tokenizer(model, most + 1)


def test_a_sigmoid_model_is_never_read_by_argmax(saved):
    model, rows = saved("bert", id2label={0: "good"})
    with pytest.raises(InputError, match="--model-labels"):
        Classifier(model)
    pairs = read_pairs(rows).take([0, 2])
    ours = Classifier(model, stated=["bad", "good"]).logits(pairs).softmax(1)[:, 1]
    theirs = [said["score"] for said in pipeline("text-classification", model)(pairs.text_a)]
    assert ours.tolist() == approx(theirs, abs=1e-6)
    for problem in ("multi_label_classification", "regression"):
        with pytest.raises(InputError, match="one class for a row"):
            Classifier(saved("bert", problem_type=problem)[0])


def test_a_dropout_rate_stored_as_an_integer_is_set(saved):
    encoder = load_encoder(saved("bert", hidden_dropout_prob=0)[0], 0.3, CPU)
    assert {m.p for m in encoder.modules() if isinstance(m, torch.nn.Dropout)} == {0.3}


def test_no_model_is_loaded_with_kernels_from_the_hub(tiny_bert, monkeypatch, splits):
    seen, load = [], AutoModelForSequenceClassification.from_pretrained

    def spy(name, **how):
        seen.append(how.get("use_kernels"))
        return load(name, **how)

    monkeypatch.setattr(AutoModelForSequenceClassification, "from_pretrained", spy)
    load_encoder(tiny_bert, 0.1, CPU)
    BasicRun(splits, Hyperparameters(model=tiny_bert)).new_encoder()
    assert seen == [False, False]


@pytest.mark.parametrize("in_memory", [2**29, 0])
@pytest.mark.parametrize("first_block", [8, 100])  # 100: all together, as format 1 has them
def test_a_pass_in_blocks_resumes_with_each_row_in_its_place(
    monkeypatch, tmp_path, first_block, in_memory
):
    torch.manual_seed(0)
    inputs, module, seen = Features(torch.randn(23, 3)), torch.nn.Linear(3, 2), []
    inputs.lengths = torch.randint(1, 9, (23,))
    expected = module(inputs.values)
    module.register_forward_hook(lambda module, inputs, output: seen.append(len(output)))
    monkeypatch.setattr("bai_min.run.folder._IN_MEMORY", in_memory)
    monkeypatch.setattr(passes, "_CHUNK", 4)
    for block in (first_block, 8):
        monkeypatch.setattr(passes, "_BLOCK", block)
        found = passes.one_pass(module, inputs, 2, "", store=Store(tmp_path), name="fine.features")
        assert_close(found, expected)
        next(tmp_path.glob("cache/*.3.pt")).unlink()
    assert sum(seen) == 23 + 4


@pytest.mark.parametrize("in_memory", [2**29, 0])
def test_a_table_without_blocks_is_the_callers_to_fill(monkeypatch, tmp_path, in_memory):
    monkeypatch.setattr("bai_min.run.folder._IN_MEMORY", in_memory)
    table = Store(tmp_path).table(rows=1500, width=2)
    table[1499] = 1.0
    assert table.shape == (1500, 2) and table.sum() == 2

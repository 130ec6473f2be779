"""Hugging Face models go in unchanged in their mathematics, and come out as ordinary models."""

import copy
import shutil

import pytest
import torch
import torch.nn.functional as F
from pytest import approx
from torch.testing import assert_close
from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification, pipeline

from bai_min import InputError, fit
from bai_min.run.encoders import load_encoder, load_tokenizer
from bai_min.run.speed import CheapDropout, speed_up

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

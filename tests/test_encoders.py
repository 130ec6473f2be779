"""Hugging Face models go in unchanged in their mathematics, and come out as ordinary models.

The judge is transformers' `pipeline`, given one row at a time.
"""

import copy
import hashlib
import json
import os
import random
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
import transformers
from pytest import approx
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from torch.testing import assert_close
from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification, pipeline

from bai_min import InputError, Pairs, compare, fit, open_run
from bai_min.run.classifier import Classifier
from bai_min.run.encoders import open_model
from bai_min.run.results import classifier_of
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


# Every kind of model

SPECIAL = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", "[END]"]
WORDS = "it item is was a fine dull mug lamp Ana Bo".split()
BERT = dict(template="[CLS] $A [SEP]", segments=True)
ROBERTA = dict(template="[CLS] $A [SEP]")
ENDS = dict(template="$A [END]", pad_token=None)
SEQ2SEQ = dict(eos_token_id=2, decoder_start_token_id=1)
BART = dict(decoder_layers=1, decoder_attention_heads=2, encoder_ffn_dim=8, decoder_ffn_dim=8)
T5 = dict(d_kv=8, d_ff=8, num_decoder_layers=1, initializer_factor=1.0)
RELATIVE = dict(relative_attention=True, position_biased_input=False, pos_att_type=["c2p"])

# name: (model_type, changes to its config, its tokenizer, how many tokens it reads)
KINDS = {
    "bert": ("bert", {}, BERT, 160),
    "bert, a shorter tokenizer": ("bert", {}, BERT | {"model_max_length": 140}, 140),
    "bert, tuples": ("bert", {"return_dict": False}, BERT, 160),
    "bert, left": ("bert", {}, BERT | {"padding_side": "left"}, 160),
    "roberta": ("roberta", {"type_vocab_size": 1}, ROBERTA, 158),
    "distilbert": ("distilbert", {"hidden_dim": 8}, ROBERTA, 160),
    "deberta": ("deberta-v2", {"pooler_hidden_size": 16} | RELATIVE, BERT, None),
    "albert": ("albert", {"embedding_size": 8}, BERT, 160),
    "electra": ("electra", {"embedding_size": 8}, BERT, 160),
    "xlnet": ("xlnet", {"d_inner": 8, "d_head": 8}, {"template": "$A [SEP]"}, None),
    "gpt2": ("gpt2", {}, {}, 160),
    "gpt2, no pad": ("gpt2", {"pad_token_id": None}, {"pad_token": None}, 160),
    "gpt2, pads differ": ("gpt2", {"pad_token_id": 4}, {}, 160),
    "gpt2, a word as pad": ("gpt2", {"pad_token_id": 5}, {"pad_token": None}, 160),
    "llama, left": ("llama", {}, {"padding_side": "left", "model_max_length": 150}, 150),
    "llama, pad in config": ("llama", {"pad_token_id": 4}, {"pad_token": None}, None),
    "llama, ends": ("llama", {"pad_token_id": None}, ENDS, None),
    "bart": ("bart", SEQ2SEQ | BART | {"init_std": 0.3}, ROBERTA, 160),
    "t5": ("t5", SEQ2SEQ | T5, {"template": "$A [SEP]"}, None),
}  # fmt: skip


def save_tokenizer(folder, template="$A", segments=False, **how):
    vocabulary = {word: i for i, word in enumerate(SPECIAL + WORDS)}
    backend = Tokenizer(models.WordLevel(vocabulary, "[UNK]"))
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    second = "$B:1 [SEP]:1" if "[SEP]" in template else "$B:1"
    special = [(word, vocabulary[word]) for word in SPECIAL]
    backend.post_processor = processors.TemplateProcessing(
        template, f"{template} {second}", special
    )
    inputs = ["input_ids", *["token_type_ids"] * segments, "attention_mask"]
    usual = dict(pad_token="[PAD]", unk_token="[UNK]", eos_token="[END]", sep_token="[SEP]")
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, model_input_names=inputs, **usual | how
    )
    tokenizer.save_pretrained(folder)
    return tokenizer


def save_model(folder, kind, seed=0, **changes):
    model_type, own, tokenizer, _ = KINDS[kind]
    settings = dict(hidden_size=16, intermediate_size=8, num_attention_heads=2, num_hidden_layers=1)
    settings |= dict(
        vocab_size=len(SPECIAL + WORDS), pad_token_id=1, bos_token_id=0, eos_token_id=4
    )
    settings |= dict(id2label={0: "bad", 1: "good"}, initializer_range=0.3)
    if model_type not in ("xlnet", "t5"):
        settings["max_position_embeddings"] = 160
    torch.manual_seed(seed)
    config = AutoConfig.for_model(model_type, **settings | own | changes)
    model = AutoModelForSequenceClassification.from_config(config)
    for name, weight in model.named_parameters():
        if name.endswith("bias"):  # they start at zero, which would hide a forgotten one
            torch.nn.init.normal_(weight, std=0.2)
    model.save_pretrained(folder)
    save_tokenizer(folder, **tokenizer)
    return str(folder)


def random_rows(seed, paired, lengths=(1, 2, 5, 5, 9, 30, 135, 200)):
    rng = random.Random(seed)
    first = [" ".join(rng.choices(WORDS, k=length)) for length in lengths]
    second = [" ".join(rng.choices(WORDS, k=rng.choice([1, 7]))) for _ in lengths]
    return Pairs(
        first, second if paired else None, [["bad", "good"][i % 2] for i in range(len(first))]
    )


def from_pipeline(folder, pairs, function=None, **cut):
    """(rows, K), in the order of the classes' names."""
    classify = pipeline("text-classification", str(folder), top_k=None, function_to_apply=function)
    classify.model.config.return_dict = True
    rows = [{"text": a, "text_pair": b} if b else a for a, b, _ in pairs.rows()]
    said = classify(rows, truncation=True, **cut)
    return torch.tensor([[s["score"] for s in sorted(r, key=lambda s: s["label"])] for r in said])


@pytest.mark.parametrize("seed, kind", list(enumerate(KINDS)))
def test_a_given_model_has_the_probabilities_of_its_pipeline(seed, kind, tmp_path):
    model = Classifier.load(save_model(tmp_path, kind, seed))
    reads = KINDS[kind][-1]
    for paired in (False, True):
        pairs = random_rows(seed, paired)
        expected = from_pipeline(tmp_path, pairs, max_length=reads)
        assert expected[:, 0].std() > 1e-3  # or any reading would pass
        assert_close(model.probabilities(pairs.text_a, pairs.text_b), expected, atol=2e-5, rtol=0)


@pytest.mark.parametrize("seed, kind", list(enumerate(KINDS)))
def test_each_kind_exports_a_model_whose_pipeline_has_the_runs_logits(seed, kind, tmp_path):
    rows = random_rows(seed, paired=seed % 2)
    start = {"model" if seed % 3 else "repair": save_model(tmp_path / "given", kind, seed)}
    how = dict(method="bai", envs=2, stratify_steps=2, steps=2, lr=1e-2, precision="float32")
    result = fit({"train": rows, "dev": rows}, **start, **how, out=tmp_path / "run")
    for name, stage in [("model", "final"), ("naive", "reference")]:
        exported = from_pipeline(tmp_path / "run" / name, rows, "none")
        assert_close(exported, result.logits[stage]["dev"], atol=1e-4, rtol=1e-4)
    again = open_run(tmp_path / "run").probabilities(rows)
    assert_close(again, result.logits["final"]["dev"].softmax(1), atol=1e-4, rtol=0)
    assert len({path.stat().st_mode for path in (tmp_path / "run/model").iterdir()}) == 1


@pytest.mark.parametrize("kind", ["gpt2", "bart", "t5"])
def test_a_method_can_read_an_early_layer_and_a_text_may_spell_a_special_token(kind, tmp_path):
    rows = random_rows(0, paired=False, lengths=[3, 3, 4, 9])
    rows.text_a[0] = "a [SEP] mug"
    how = dict(model=save_model(tmp_path / "given", kind), method="self-debias", steps=2)
    result = fit({"train": rows, "dev": rows}, **how, out=tmp_path / "run")
    exported = from_pipeline(tmp_path / "run/model", rows, "none")
    assert_close(exported, result.logits["final"]["dev"], atol=1e-4, rtol=0)
    assert "bai_min" not in (tmp_path / "run/model/config.json").read_text(encoding="utf-8")


def test_a_model_whose_text_config_is_nested(tmp_path):
    size = dict(hidden_size=16, intermediate_size=8, num_attention_heads=2, num_hidden_layers=1)
    text = dict(size, vocab_size=16, num_key_value_heads=1, head_dim=8, pad_token_id=1)
    vision = dict(size, image_size=28, patch_size=14)
    config = transformers.Gemma3Config(
        text_config=text, vision_config=vision, mm_tokens_per_image=4, id2label={0: "a", 1: "b"}
    )
    AutoModelForSequenceClassification.from_config(config).save_pretrained(tmp_path)
    save_tokenizer(tmp_path)
    pairs = random_rows(0, paired=False)
    ours = Classifier.load(str(tmp_path)).probabilities(pairs.text_a)
    assert_close(ours, from_pipeline(tmp_path, pairs), atol=2e-5, rtol=0)


@pytest.mark.parametrize("problem", [None, "multi_label_classification"])
def test_a_model_with_one_logit_is_read_by_its_sigmoid(problem, tmp_path):
    model = Classifier.load(
        save_model(tmp_path, "bert", id2label={0: "good"}, problem_type=problem)
    )
    with pytest.raises(InputError, match="model_labels"):
        model.named()
    pairs = random_rows(0, paired=True)
    ours = model.named(stated=["bad", "good"]).logits(pairs).softmax(1)[:, 1:]
    assert_close(ours, from_pipeline(tmp_path, pairs, max_length=160), atol=2e-5, rtol=0)


@pytest.mark.pretrained
def test_a_pretrained_encoder_learns_through_every_stage(splits, tmp_path):
    result = fit(splits, preset="small", method="bai", epochs=8, lr=1e-3, out=tmp_path)
    accuracy = {stage["name"]: stage["accuracy"]["dev"] for stage in result.metrics["stages"]}
    assert list(accuracy) == ["reference", "fine", "coarse"] and accuracy["reference"] > 0.75
    logits = from_pipeline(tmp_path / "model", splits["ood"].take(range(10)), "none")
    assert_close(logits, result.logits["final"]["ood"][:10], atol=1e-4, rtol=0)


# A model is judged on all that it reads


@pytest.fixture(scope="module")
def late_name(tmp_path_factory):
    """A model that answers by a name alone, and rows in which the name is the 141st word."""
    folder = tmp_path_factory.mktemp("late")
    starts = random_rows(0, paired=False, lengths=[140] * 30).text_a
    starts = [text.replace("Ana", "a").replace("Bo", "a") for text in starts]
    texts = [f"{start} {name}" for start in starts for name in ("Ana", "Bo")]
    save_model(folder, "llama, left", initializer_range=0.02)
    model = AutoModelForSequenceClassification.from_pretrained(folder)
    difference = torch.eye(16)[0]
    with torch.no_grad():
        model.get_input_embeddings().weight[-2:] = torch.stack([-difference, difference]) / 10
        model.score.weight.copy_(torch.stack([-difference, difference]) / 10)
    model.save_pretrained(folder)
    return str(folder), Pairs(texts, None, ["bad", "good"] * 30)


def test_a_given_model_reads_past_128_tokens_unless_told_not_to(late_name):
    model, rows = late_name
    assert compare(model, model, rows).scores[model]["file"]["accuracy"] == 1
    assert compare(model, model, rows, max_length=128).scores[model]["file"]["accuracy"] == 0.5
    before, after = rows.take([0, 2]), rows.take([1, 3])
    assert classifier_of(model).sees_change(before, after) == [True, True]
    assert classifier_of(model, max_length=128).sees_change(before, after) == [False, False]


@pytest.mark.parametrize("lr", [1e-9, 3e-2])
def test_a_repairs_figures_are_the_exported_models(late_name, lr, tmp_path):
    model, rows = late_name
    data = {"train": rows.take(range(40)), "dev": rows.take(range(40, 60))}
    result = fit(data, repair=model, shortcut="words:Ana,Bo", steps=6, lr=lr, out=tmp_path)
    said = from_pipeline(tmp_path / "model", data["dev"]).argmax(1)
    rates = result.metrics["removed"]["words:Ana,Bo"]
    assert rates["before"]["rate"] == 1
    assert rates["after"]["rate"] == approx((said[::2] != said[1::2]).float().mean())
    assert result.metrics["accuracy"]["dev"] == approx(
        (said == torch.arange(20) % 2).float().mean()
    )


@pytest.mark.parametrize("kind, most", [("bert", 160), ("roberta", 158)])
def test_no_length_beyond_the_models_positions_is_used(kind, most, tmp_path):
    model, rows = save_model(tmp_path, kind), random_rows(0, paired=False)
    assert classifier_of(model, max_length=500).max_length == most
    with pytest.raises(InputError, match=str(most)):
        fit({"train": rows, "dev": rows}, model=model, max_length=most + 1)


# What is refused


def test_a_token_or_a_segment_that_the_model_has_no_weights_for(tmp_path):
    model = save_model(tmp_path, "roberta")
    tokenizer = save_tokenizer(model, **BERT)
    tokenizer.add_tokens(["@user"])
    tokenizer.save_pretrained(model)
    classifier = Classifier.load(model)
    assert len(classifier.predict(["a mug"])) == 1
    with pytest.raises(InputError, match="input_ids up to 16, but its vocab_size is 16"):
        classifier.predict(["@user a mug"])
    with pytest.raises(InputError, match="type_vocab_size is 1"):
        classifier.predict(["a mug"], ["a lamp"])


@pytest.mark.parametrize("problem", ["multi_label_classification", "regression"])
def test_a_model_that_does_not_choose_one_class(problem, tmp_path):
    with pytest.raises(InputError, match="one class for a row"):
        Classifier.load(save_model(tmp_path, "bert", problem_type=problem))


def test_a_model_of_pictures(tmp_path):
    AutoConfig.for_model("resnet").save_pretrained(tmp_path)
    with pytest.raises(InputError, match="cannot classify texts"):
        Classifier.load(str(tmp_path))


def test_a_folder_without_its_tokenizer(tiny_bert, tmp_path):
    shutil.copytree(tiny_bert, tmp_path / "bare", ignore=shutil.ignore_patterns("token*", "vocab*"))
    with pytest.raises(InputError, match="tokenizer"):
        open_model(str(tmp_path / "bare")).encoder(CPU, 0.1)


def test_an_adapter_and_an_encoder_without_a_classifier(tiny_bert, tmp_path):
    (tmp_path / "adapter_config.json").write_text("{}", encoding="utf-8")
    with pytest.raises(InputError, match="merge_and_unload"):
        Classifier.load(str(tmp_path))
    with pytest.raises(InputError, match="no classifier"):
        Classifier.load(tiny_bert)


def test_a_models_own_code_is_not_run(tmp_path):
    config = '{"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}'
    (tmp_path / "config.json").write_text(config, encoding="utf-8")
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')", encoding="utf-8")
    with pytest.raises(InputError, match="own code"):
        open_model(str(tmp_path))
    assert not (tmp_path / "ran").exists()


# Loading


def test_half_precision_is_trained_in_float32_with_every_dropout_rate_set(tiny_bert, tmp_path):
    shutil.copytree(tiny_bert, tmp_path, dirs_exist_ok=True)
    AutoModel.from_pretrained(tiny_bert, hidden_dropout_prob=0).half().save_pretrained(tmp_path)
    encoder = open_model(str(tmp_path)).encoder(CPU, 0.3)
    assert {weight.dtype for weight in encoder.parameters()} == {torch.float32}
    assert {m.p for m in encoder.modules() if isinstance(m, torch.nn.Dropout)} == {0.3}


def test_a_run_loads_its_model_a_few_times_and_never_with_kernels(tiny_bert, monkeypatch, splits):
    calls = []
    for kind in (AutoConfig, transformers.AutoTokenizer, AutoModelForSequenceClassification):

        def spy(name, kind=kind, load=kind.from_pretrained, **how):
            calls.append((kind, how.get("use_kernels")))
            return load(name, **how)

        monkeypatch.setattr(kind, "from_pretrained", spy)
    fit(splits, model=tiny_bert, method="bai", steps=1, stratify_steps=2)
    assert len(calls) <= 5
    BasicRun(splits, Hyperparameters(model=tiny_bert)).new_encoder()
    assert {use for kind, use in calls if kind is AutoModelForSequenceClassification} == {False}


class Hub(BaseHTTPRequestHandler):
    """Serves the folders in `server.folder` as models of "us", or fails as `server.mode` says."""

    def do_GET(self):
        self.server.requests.append(self.path)
        if self.server.mode == "silent":
            self.server.ended.wait()
        if self.server.mode != "working":
            return
        parts = self.path.partition("?")[0].strip("/").split("/")
        if parts[0] == "api":  # api/models/us/NAME/...
            files = sorted(Path(self.server.folder, parts[3]).glob("*"))
            listing = [
                dict(type="file", path=f.name, size=f.stat().st_size, oid="0") for f in files
            ]
            about = dict(id=parts[3], sha="0" * 40, siblings=[{"rfilename": f.name} for f in files])
            content = json.dumps(listing if "tree" in parts else about).encode()
        else:  # us/NAME/resolve/REVISION/FILE
            file = Path(self.server.folder, parts[1], parts[-1])
            content = file.read_bytes() if file.is_file() else b""
        self.send_response(200 if content else 404)
        self.send_header("X-Repo-Commit", "0" * 40)
        self.send_header("ETag", hashlib.sha256(content).hexdigest())
        self.send_header("Content-Length", len(content))
        if not content:
            self.send_header("X-Error-Code", "EntryNotFound")
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


# The Hub's address is read at import, so this needs a process of its own.
ASK = """
import json, sys
from bai_min import InputError, Pairs, fit
rows = Pairs(["a mug", "a lamp"], None, ["bad", "good"])
for name in sys.stdin:
    try:
        result = fit({"train": rows, "dev": rows}, repair=name.strip(), method="naive")
        print(json.dumps(result.probabilities(rows).tolist()), flush=True)
    except InputError as error:
        print(json.dumps(str(error)), flush=True)
"""


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    """A Hub on loopback. `ask(name)` loads a model from it, and gives two rows' probabilities."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.folder, server.cache = tmp_path_factory.mktemp("hub"), tmp_path_factory.mktemp("cache")
    server.requests, server.ended = [], threading.Event()
    threading.Thread(target=server.serve_forever, daemon=True).start()
    environment = {k: v for k, v in os.environ.items() if not k.startswith("HF_")}
    environment |= {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "no_proxy": "*"}
    environment |= {"HF_HOME": str(server.cache), "HF_HUB_DISABLE_XET": "1"}
    pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8")
    with subprocess.Popen([sys.executable, "-c", ASK], env=environment, **pipes) as process:

        def ask(name, mode="working"):
            server.mode = mode
            server.requests.clear()
            print(name, file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        server.ask = ask
        yield server
        server.ended.set()
    server.shutdown()
    server.server_close()


def test_a_model_is_downloaded_once_and_then_needs_no_network(hub):
    model = save_model(hub.folder / "whole", "bert")
    first = hub.ask("us/whole")
    expected = from_pipeline(model, Pairs(["a mug", "a lamp"], None, ["bad", "good"]))
    assert_close(torch.tensor(first), expected)
    assert any(path.endswith("model.safetensors") for path in hub.requests)
    for mode in ("silent", "dropping"):
        assert hub.ask("us/whole", mode) == first and hub.requests == []


@pytest.mark.parametrize("missing", ["model-00002*", "*.safetensors", "tokenizer*"])
def test_a_half_downloaded_model_is_completed(hub, missing):
    model = save_model(hub.folder / "parts", "bert")
    network = AutoModelForSequenceClassification.from_pretrained(model)
    Path(model, "model.safetensors").unlink()
    network.save_pretrained(model, max_shard_size="10KB")
    whole = hub.ask("us/parts")
    lost = list(hub.cache.glob(f"hub/*parts/snapshots/*/{missing}"))
    for path in lost:
        path.resolve().unlink()
        path.unlink(missing_ok=True)
    assert lost and hub.ask("us/parts") == whole and len(whole) == 2


def test_a_name_that_the_hub_lacks_is_named(hub):
    assert hub.ask("us/absent").startswith("Cannot load the model us/absent")

"""Devices and platforms that are not here: a pretend accelerator, a broken GPU, and Windows."""

import json
import multiprocessing
import os
import re
import runpy
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext, redirect_stdout
from importlib import import_module
from io import StringIO
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import torch
from torch.testing import assert_close

from bai_min import METHODS, InputError, Options, fit, train
from bai_min.output import atomic
from bai_min.run import Run, devices, precision
from bai_min.run.folder import Store

ROOT = Path(__file__).parents[1]
# Without dropout, whose random numbers differ from one device to another.
QUICK = dict(model="toy", steps=4, dropout=0.0, stratify_steps=5, probe_steps=4)
QUICK |= dict(batch_size=64, precision="float32")


@pytest.fixture(scope="module")
def there():
    """Calls a function in the one process that has the pretend device."""
    if not hasattr(torch._C, "_acc"):
        pytest.skip("this torch has no backends in Python")
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, _add_device) as pool:
        yield lambda function, *args, **kwargs: pool.submit(function, *args, **kwargs).result()


def _add_device():
    torch.set_num_threads(1)
    import_module("pretend")


def logits(splits, device="pretend", **options):
    return fit(splits, **QUICK | options, device=device).logits


def assert_same(ours, theirs):
    assert_close(ours, theirs, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    "options",
    [
        {"method": method, "shortcut": "overlap" if method == "adjust" else "auto"}
        for method in METHODS
    ]
    + [{"preset": "released", "accumulate": 2}, {"select": "dev", "stratifier": "confidence"}]
    + [{"method": "poe", "bias": "known"}, {"method": "bai-plus", "dynamic": True, "steps": 20}],
    ids=lambda options: " ".join(map(str, options.values())).removesuffix(" auto"),
)
def test_every_method_gives_the_cpus_logits(there, splits, options):
    assert_same(there(logits, splits, **options), logits(splits, "cpu", **options))


def resumed(splits, **options):
    save = Store.save

    def save_and_stop(self, name, value):
        save(self, name, value)
        if name == "fine":
            raise KeyboardInterrupt

    with patch.object(Store, "save", save_and_stop), pytest.raises(KeyboardInterrupt):
        logits(splits, **options, checkpoint_every=0)
    return logits(splits, **options)


@pytest.fixture(scope="module")
def bert_run(there, splits, tiny_bert, tmp_path_factory):
    """The folder and the logits of BAI on BERT, stopped once in its fine round."""
    folder = tmp_path_factory.mktemp("pretend") / "run"
    return folder, there(resumed, splits, model=tiny_bert, lr=1e-3, out=folder)


def test_the_loss_scale_of_float16_resumes_on_the_device(there, splits, tmp_path):
    assert_same(there(resumed, splits, precision="float16", out=tmp_path), logits(splits, "cpu"))


def test_bert_resumes_and_gives_the_cpus_logits(bert_run, splits, tiny_bert):
    assert_same(bert_run[1], logits(splits, "cpu", model=tiny_bert, lr=1e-3))


def test_a_repair(there, bert_run, splits):
    how = dict(repair=bert_run[0], model=None, method="adjust", shortcut="overlap", lr=1e-3)
    assert_same(there(logits, splits, **how), logits(splits, "cpu", **how))


def printed(module, *arguments):
    with redirect_stdout(StringIO()) as out:
        import_module(f"bai_min.{module}").main(list(map(str, arguments)))
    return out.getvalue()


def test_evaluate(there, bert_run):
    line = "commands.evaluate", bert_run[0], *"--task toy --max-eval 60 --device".split()
    assert there(printed, *line, "pretend") == printed(*line, "cpu") != ""


def test_the_audit_of_a_model(there, bert_run):
    line = "audit.command", bert_run[0], *"--task toy --max-train 300 --max-eval 100".split()
    report = there(printed, *line, "--json", "--device", "pretend")
    on_cpu = printed(*line, "--json", "--device", "cpu")
    fraction = r"\d\.\d+(?:e-\d+)?"  # a probability may differ in its last bit
    assert re.sub(fraction, "", report) == re.sub(fraction, "", on_cpu)
    expected = [float(number) for number in re.findall(fraction, on_cpu)]
    assert [float(number) for number in re.findall(fraction, report)] == pytest.approx(expected)
    assert json.loads(report)["shortcuts"][0]["model"]


def with_fault(splits, fault):
    def loss(model, batch):
        losses = torch.nn.functional.cross_entropy(
            model(batch.inputs), batch.labels, reduction="none"
        )
        weight = torch.ones(len(run.labels))
        return {
            "weights on the CPU": lambda: weight[: len(losses)] * losses,
            "rows of a CPU table": lambda: weight[batch.rows].to(run.device) * losses,
            "float64": losses.double,
            "a wait": lambda: losses / losses.max().item(),
        }[fault]().mean()

    run = Run(Options(**QUICK, device="pretend"), splits)
    train.train(run, "faulty", run.new_model(), loss)


@pytest.mark.parametrize("fault", ["weights on the CPU", "rows of a CPU table", "float64"])
def test_a_planted_fault_is_caught(there, splits, fault):
    with pytest.raises((RuntimeError, TypeError), match="same device|no float64"):
        there(with_fault, splits, fault)


def waits(function, *args, **kwargs):
    (seen := import_module("pretend").waits).clear()
    function(*args, **kwargs)
    return len(seen)


@pytest.mark.parametrize(
    "options", [{"method": "bai"}, {"method": "naive", "precision": "float16"}]
)
def test_more_steps_bring_no_more_waits(there, splits, options):
    few, many = (there(waits, logits, splits, **options, steps=n) for n in (4, 12))
    assert 0 < few == many


def test_a_planted_wait_is_counted(there, splits):
    assert there(waits, with_fault, splits, "a wait") > QUICK["steps"]


@pytest.mark.parametrize(
    "version, half", [("2.6.0", None), ("2.10.0", None), ("2.13.0+cpu", torch.float16)]
)
def test_apples_gpus_get_float16_only_from_a_torch_that_can_skip_a_step(monkeypatch, version, half):
    monkeypatch.setattr(torch, "__version__", version)
    assert precision.half_type("auto", torch.device("mps")) is half


def test_an_overflow_is_skipped_even_where_adam_ignores_found_inf(monkeypatch, splits):
    def weights_after_an_overflow():
        def loss(model, batch):
            return train.cross_entropy(model, batch) * (1e9 if batch.step == 1 else 1)

        run = Run(Options(model="toy", precision="float16", steps=4), splits)
        return train.train(run, "stage", run.new_model(), loss).state_dict()

    def deaf_adam(*args, real=torch._fused_adamw_, **kwargs):
        real(*args, **kwargs | {"found_inf": None})

    skipped = weights_after_an_overflow()
    monkeypatch.setattr(torch, "_fused_adamw_", deaf_adam)
    with pytest.raises(InputError, match="not finite"):  # the fault, if we did not know of it
        weights_after_an_overflow()
    monkeypatch.setattr(precision, "_adam_can_skip_a_step", lambda device: False)
    assert_close(weights_after_an_overflow(), skipped, rtol=0, atol=0)


@pytest.fixture
def broken_gpu(monkeypatch):
    def ones(*shape, device, real=torch.ones):
        if device != "cpu":
            raise RuntimeError("CUDA error: no kernel image is available.\nFor debugging, ...")
        return real(*shape)

    monkeypatch.setattr(torch, "ones", ones)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    devices._best.cache_clear()
    yield
    devices._best.cache_clear()


def test_auto_leaves_a_broken_gpu_and_says_why_once(broken_gpu, capsys):
    assert devices.pick_device() == devices.pick_device() == torch.device("cpu")
    assert capsys.readouterr().err.count("no kernel image is available. Using the CPU") == 1


@pytest.mark.parametrize("name, processes", [("cuda", "1"), ("auto", "2")])
def test_a_gpu_that_is_needed_gives_its_own_error(broken_gpu, monkeypatch, name, processes):
    monkeypatch.setenv("WORLD_SIZE", processes)
    with pytest.raises(InputError, match="no kernel image is available. Try --device cpu"):
        devices.pick_device(name)


@pytest.mark.parametrize("has_nccl, backend", [(True, "nccl"), (False, "gloo")])
def test_gpus_use_nccl_only_where_there_is_one(monkeypatch, has_nccl, backend):
    monkeypatch.setenv("WORLD_SIZE", "2")
    with patch.object(devices, "dist") as dist, patch("torch.cuda.set_device"):
        dist.is_initialized.return_value, dist.is_nccl_available.return_value = False, has_nccl
        with devices.on_device(torch.device("cuda:0")):
            assert dist.init_process_group.call_args.args == (backend,)


@pytest.mark.parametrize(
    "message, raised",
    [
        ("MPS backend out of memory (MPS allocated: 8.9 GB, max allowed: 9.07 GB)", InputError),
        ("Invalid buffer size: 12.00 GB", InputError),
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", InputError),
        ("DefaultCPUAllocator: not enough memory: you tried to allocate 9 bytes.", InputError),
        ("mat1 and mat2 shapes cannot be multiplied", RuntimeError),
    ],
)
def test_each_allocators_words_for_no_memory(message, raised):
    with pytest.raises(raised), devices.on_device(torch.device("mps")):
        raise RuntimeError(message)


@pytest.mark.parametrize(
    "platform, refusals, left", [("win32", 3, "new"), ("win32", 999, "old"), ("linux", 1, "old")]
)
def test_only_windows_waits_for_a_file_in_use(tmp_path, monkeypatch, platform, refusals, left):
    atomic.write_text(path := tmp_path / "file", "old")
    errors = [PermissionError(13, "Access is denied")] * refusals

    def replace(source, target, real=os.replace):
        if errors:
            raise errors.pop()
        real(source, target)

    monkeypatch.setattr(atomic, "sys", SimpleNamespace(platform=platform))
    monkeypatch.setattr(atomic, "sleep", lambda _: None)
    monkeypatch.setattr(os, "replace", replace)
    with pytest.raises(PermissionError) if left == "old" else nullcontext():
        atomic.write_text(path, "new")
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == left.encode()


def test_the_grader_expands_what_the_shell_has_not(tmp_path, monkeypatch, capsys):
    for name in ("ann", "bo [late]"):
        (tmp_path / "submissions" / name).mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "assignments")

    def graded(pattern):
        monkeypatch.setattr(sys, "argv", ["grade.py", pattern])
        runpy.run_path(str(ROOT / "assignments/grade.py"))["main"]()
        return re.findall(r"(?m)^(\S.*): 0 of", capsys.readouterr().out)

    assert graded("submissions/*") == ["ann", "bo [late]"]
    assert graded("submissions/bo [late]") == ["bo [late]"]
    with pytest.raises(SystemExit, match="2"):
        graded("nothing/*")


@pytest.fixture
def checker(monkeypatch):
    """benchmarks/device.py"""
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return import_module("device")


def test_the_machines_report_names_a_failure_and_no_path(checker, monkeypatch, command):
    def broken(run):
        raise OSError(r"cannot open '/home/Ann Lee/x' or 'C:\Users\Ann Lee\x' for I/O")

    monkeypatch.setitem(METHODS, "poe", broken)
    monkeypatch.setattr(checker, "METHODS", ["naive", "poe"])
    status, out, _ = command(checker.main, *"--tiny --seconds 0.1 --device cpu".split())
    assert status == 1 and "1 of 7 checks failed" in out and "literal BAI / our BAI: " in out
    assert "FAIL  poe: OSError in test_devices.py: cannot open '<path>' or '<path>' for I/O" in out


def test_the_machines_checks_notice_lost_state_and_lost_steps(checker, monkeypatch, tmp_path):
    here = dict(model=checker.random_bert(tmp_path, **checker.TINY, vocab_size=256), device="cpu")
    monkeypatch.setattr(torch.optim.AdamW, "load_state_dict", lambda *_: None)
    with pytest.raises(ArithmeticError, match="off by"):
        checker.check_resuming(tmp_path / "run", **here)
    checker.on_the_cpu(here["model"])
    monkeypatch.setattr(train, "warm_up_then_decay", lambda step, steps: 0.5 * (step % 2))
    with pytest.raises(ArithmeticError, match="off by"):
        checker.check_precision("bfloat16", **here)

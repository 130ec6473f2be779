"""Devices that are not here: a pretend accelerator, and GPUs that are broken or mocked."""

import json
import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from importlib import import_module
from importlib.util import module_from_spec
from io import StringIO
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
from stopping import EVERY_METHOD, Stop, stopping
from torch.testing import assert_close

from bai_min import METHODS, InputError, Options, fit, train
from bai_min.commands.train import main as train_command
from bai_min.run import Run, devices

ROOT = Path(__file__).parents[1]
# Without dropout, whose random numbers differ from one device to another.
QUICK = dict(model="toy", steps=4, dropout=0.0, batch_size=64, precision="float32")
BAI = EVERY_METHOD["bai"]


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


VARIANTS = EVERY_METHOD | {
    "released": BAI | dict(preset="released", accumulate=2),
    "select": dict(method="bai", select="dev", stratifier="confidence"),
    "shallow": BAI | dict(reference="shallow"),
    "known": dict(method="poe", bias="known"),
    "made rows": dict(method="adjust", shortcut=("order", "words:doctor,lawyer")),
    "dynamic": dict(method="bai-plus", dynamic=True, probe_steps=4, steps=20),
}


@pytest.mark.parametrize("options", VARIANTS.values(), ids=VARIANTS)
def test_every_method_gives_the_cpus_logits(there, splits, options):
    assert_same(there(logits, splits, **options), logits(splits, "cpu", **options))


def resumed(splits, **options):
    with stopping("fine"), pytest.raises(Stop):
        logits(splits, **BAI, **options, checkpoint_every=0)
    return logits(splits, **BAI, **options)


@pytest.fixture(scope="module")
def bert_run(there, splits, tiny_bert, tmp_path_factory):
    """The folder and the logits of BAI on BERT, stopped once in its fine round."""
    folder = tmp_path_factory.mktemp("pretend") / "run"
    return folder, there(resumed, splits, model=tiny_bert, lr=1e-3, out=folder)


def test_the_loss_scale_of_float16_resumes_on_the_device(there, splits, tmp_path):
    assert_same(
        there(resumed, splits, precision="float16", out=tmp_path), logits(splits, "cpu", **BAI)
    )


def test_bert_resumes_and_gives_the_cpus_logits(bert_run, splits, tiny_bert):
    assert_same(bert_run[1], logits(splits, "cpu", **BAI, model=tiny_bert, lr=1e-3))


def test_a_repair(there, bert_run, splits):
    how = dict(repair=bert_run[0], model=None, method="adjust", shortcut="overlap", lr=1e-3)
    assert_same(there(logits, splits, **how), logits(splits, "cpu", **how))


def printed(module, *arguments):
    with redirect_stdout(StringIO()) as out:
        import_module(f"bai_min.{module}").main(list(map(str, arguments)))
    return out.getvalue()


def test_evaluate(there, bert_run):
    line = "commands.evaluate", bert_run[0], *"--task toy --max-eval 60 --device".split()
    assert there(printed, *line, "pretend").split() == printed(*line, "cpu").split() != []


def test_the_audit_of_a_model(there, bert_run):
    line = "audit.__main__", bert_run[0], *"--task toy --max-train 300 --max-eval 100".split()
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


def test_a_step_waits_for_the_device_only_to_check_and_record_its_loss(there, splits):
    few, many = (there(waits, logits, splits, **BAI, steps=n) for n in (4, 12))
    assert many - few == 2 * 3 * (12 - 4)  # in each of three stages


@pytest.mark.parametrize(
    "version, precision", [("2.6.0", "float32"), ("2.10.0", "float32"), ("2.13.0+cpu", "float16")]
)
def test_apples_gpus_get_float16_only_from_a_torch_that_can_skip_a_step(
    monkeypatch, version, precision
):
    monkeypatch.setattr(torch, "__version__", version)
    assert devices.fastest_precision(torch.device("mps")) == precision


@pytest.fixture
def broken_gpu(monkeypatch):
    """A GPU that torch lists, but that cannot start. Gives the list of all attempts to use it."""
    attempts = []

    def fail(*_):
        attempts.append(1)
        raise RuntimeError("CUDA error: no kernel image is available.\nFor debugging, ...")

    def ones(*shape, device="cpu", real=torch.ones, **more):
        return real(*shape, **more) if str(device) == "cpu" else fail()

    monkeypatch.setattr(torch, "ones", ones)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    for name in ("get_rng_state", "get_rng_state_all", "set_device", "is_bf16_supported"):
        monkeypatch.setattr(torch.cuda, name, fail)
    return attempts


@pytest.fixture
def pick_device():
    """That of a fresh copy of the module, which has not yet settled on a device."""
    module = module_from_spec(devices.__spec__)
    devices.__spec__.loader.exec_module(module)
    return module.pick_device


def test_auto_leaves_a_broken_gpu_and_says_why_once(broken_gpu, pick_device, capsys):
    assert pick_device() == pick_device() == torch.device("cpu")
    assert capsys.readouterr().err.count("no kernel image is available. Using the CPU") == 1


@pytest.mark.parametrize("name, processes", [("cuda", "1"), ("auto", "2")])
def test_a_gpu_that_is_needed_gives_its_own_error(
    broken_gpu, pick_device, monkeypatch, name, processes
):
    monkeypatch.setenv("WORLD_SIZE", processes)
    with pytest.raises(InputError, match='no kernel image is available. Try device="cpu"'):
        pick_device(name)


def test_device_cpu_leaves_cuda_alone(
    broken_gpu, pick_device, monkeypatch, command, tiny_bert, no_plots
):
    monkeypatch.setattr("bai_min.run.options.pick_device", pick_device)
    flags = "--device cpu --max-train 40 --max-eval 9 --steps 2 --stratify-steps 2".split()
    for _ in ("trains", "opens the finished run"):
        assert command(train_command, *flags, "--model", tiny_bert)[0] == 0
    assert broken_gpu == []


@pytest.mark.parametrize("has_nccl, backend", [(True, "cpu:gloo,cuda:nccl"), (False, "gloo")])
def test_the_backend_of_gpus_takes_the_cpus_tensors_too(monkeypatch, has_nccl, backend):
    monkeypatch.setenv("WORLD_SIZE", "2")
    with patch.object(devices, "dist") as dist, patch("torch.cuda.set_device"):
        dist.is_nccl_available.return_value = has_nccl
        with patch("torch.random.fork_rng"), devices.on_device("cuda:0"):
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

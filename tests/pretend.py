"""A pretend accelerator. Importing this adds the device "pretend" to the process, for good.

It computes on the CPU. Like CUDA it refuses to mix its tensors with the CPU's, and like Apple's
MPS it has no float64. `waits` lists each operation at which a GPU's program would stand still.
"""

import torch
from torch.utils import backend_registration
from torch.utils._pytree import tree_leaves, tree_map

aten, waits = torch.ops.aten, []
_INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
# Their results are numbers, or have a shape that depends on the data.
_READING = (aten._local_scalar_dense, aten.equal, aten.nonzero, aten._unique2, aten.masked_select)


class _Backend(backend_registration._DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.float16, torch.bfloat16]


backend_registration._setup_privateuseone_for_python_backend("pretend", _Backend())
torch.__future__.set_overwrite_module_params_on_conversion(True)  # `.data =` cannot change a class
DEVICE = torch.device("pretend", 0)


class Pretend(torch.Tensor):
    """Says that it is on the device. Its numbers are those of `host`, on the CPU."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, host):
        # GradScaler inverts its one number in float64, and knows not to on Apple's GPUs.
        if host.dtype == torch.float64 and host.dim() > 0:
            raise TypeError("The pretend device has no float64.")
        layout = host.shape, host.stride(), host.storage_offset()
        self = cls._make_wrapper_subclass(cls, *layout, dtype=host.dtype, device=DEVICE)
        self.host = host
        return self

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return _compute(op, *args, **kwargs or {})

    def tolist(self):
        return self.cpu().tolist()

    def untyped_storage(self):  # safetensors looks for shared memory
        return self.host.untyped_storage()

    def __reduce_ex__(self, protocol):  # for torch.save
        return self.cpu().__reduce_ex__(protocol)


def _on_cpu(value):
    if isinstance(value, torch.Generator):
        return True
    return isinstance(value, torch.Tensor) and not isinstance(value, Pretend) and value.dim() > 0


def _compute(op, *args, **kwargs):
    kind, leaves = op.overloadpacket, tree_leaves((args, kwargs))
    # A copy may cross, and the device's tensors may have indices from the CPU.
    indices = [i for i in args[1] if i is not None] if kind in _INDEXING else []
    if kind is not aten.copy_ and sum(map(_on_cpu, leaves)) > sum(map(_on_cpu, indices)):
        raise RuntimeError(f"Expected all tensors to be on the same device, in {op}.")
    leaving = (kwargs.get("device") or DEVICE).type == "cpu"
    reading = leaving or kind in _READING or (kind is aten.copy_ and _on_cpu(args[0]))
    if reading or any(_on_cpu(i) or i.dtype == torch.bool for i in indices):
        waits.append(op)
    if "device" in kwargs:
        kwargs["device"] = torch.device("cpu")

    given = {id(getattr(x, "host", x)): x for x in leaves if isinstance(x, torch.Tensor)}
    args, kwargs = tree_map(lambda x: getattr(x, "host", x), (args, kwargs))

    def wrap(x):  # an operation in place gives its own argument back
        if leaving or not isinstance(x, torch.Tensor):
            return x
        return given[id(x)] if id(x) in given else Pretend(x)

    return tree_map(wrap, op(*args, **kwargs))


# These make a tensor on the device from none that is there. Other factories are built on them.
_library = torch.library.Library("aten", "IMPL")
for _op in (
    aten.empty.memory_format,
    aten.empty_strided.default,
    aten.arange.default,
    aten.arange.start,
    aten.arange.start_step,
    aten.copy_.default,
):
    _library.impl(_op, lambda *a, op=_op, **k: _compute(op, *a, **k), "PrivateUse1")

# Autocast casts nothing here, but what surrounds it, such as the scaling of gradients, runs.
_autocast = torch.library.Library("_", "IMPL")
_autocast.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")

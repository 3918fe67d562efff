"""CPU tensors that are tagged as being on an accelerator, to find device errors without one.

The rules are those of Apple's MPS: no mixed devices (except scalars, copies and indices), no
`numpy()` of a device tensor, and no double precision on the device.
"""

import traceback
from pathlib import Path

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

DEVICE = torch.device("mps", 0)
MIXING_ALLOWED = {
    "copy_",
    "to",
    "_has_compatible_shallow_copy_type",
    "__set__",
    "view_as",
    "expand_as",
    "type_as",
    "backward",
    "__deepcopy__",
}


def is_tagged(tensor):
    return getattr(tensor, "simulated", False)


def is_accelerator(value):
    return (isinstance(value, (torch.device, str))) and str(value).startswith("mps")


def describe_violation(kind):
    frames = [f for f in traceback.extract_stack() if "/trapfold/" in f.filename]
    locations = (f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames[:-3:-1])
    return f"{kind} at {' < '.join(locations)}"


class SimulatedAccelerator(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.violations = set()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(function, "__name__", "")
        if name == "__get__" and is_tagged(args[0]):
            attribute = getattr(function.__self__, "__name__", "")
            if attribute in ("device", "is_cpu"):
                return DEVICE if attribute == "device" else False
        if name in ("_parse_to", "device"):
            return function(*args, **kwargs)
        tensors = [t for t in tree_leaves((args, kwargs)) if isinstance(t, torch.Tensor)]
        tagged = any(map(is_tagged, tensors))
        if name == "__set__":
            if len(tensors) == 2 and getattr(function.__self__, "__name__", "") == "data":
                args[0].simulated = is_tagged(args[1])
            return function(*args, **kwargs)
        if name in ("__getitem__", "__setitem__"):
            indices = [t for t in tree_leaves(args[1]) if isinstance(t, torch.Tensor)]
            tagged = is_tagged(args[0])
            if not tagged and any(map(is_tagged, indices)):
                self.violations.add(describe_violation("device index into a CPU tensor"))
        elif name == "copy_":
            return function(*args, **kwargs)
        elif name in ("numpy", "__array__") and tagged and not kwargs.get("force"):
            self.violations.add(describe_violation("numpy() of a device tensor"))
        elif (
            tagged
            and name not in MIXING_ALLOWED
            and any(t.ndim and not is_tagged(t) for t in tensors)
        ):
            self.violations.add(describe_violation(f"mixed devices in {name}"))
        if name in ("to", "cpu"):
            tagged = is_tagged(args[0]) and name == "to"
            for value in (*args[1:], kwargs.get("device")):
                if isinstance(value, torch.Tensor | torch.device | str):
                    tagged = is_tagged(value) or is_accelerator(value)
            args = tuple("cpu" if is_accelerator(value) else value for value in args)
            if tagged != is_tagged(args[0]):
                args = (args[0].clone(), *args[1:])
        if kwargs.get("device") is not None:
            tagged, kwargs["device"] = is_accelerator(kwargs["device"]), "cpu"
        result = function(*args, **kwargs)
        for tensor in tree_leaves(tuple(result) if isinstance(result, tuple) else result):
            if (
                isinstance(tensor, torch.Tensor)
                and tagged
                and not (name.endswith("_") and tensor is args[0] and name != "__get__")
            ):
                tensor.simulated = True
                if tensor.dtype in (torch.float64, torch.complex128) and not any(
                    t.dtype in (torch.float64, torch.complex128) and is_tagged(t) for t in tensors
                ):
                    self.violations.add(describe_violation(f"MPS: {tensor.dtype} from {name}"))
        return result

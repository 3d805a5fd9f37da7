"""Where a command's models run."""

from dataclasses import dataclass
from typing import Any, Literal

import torch

from mvfa.options import checked, option

# The device maps with which transformers spreads a model over several devices.
_SPREADING = ("auto", "balanced", "balanced_low_0", "sequential")


@checked
@dataclass
class PlacementOptions:
    """The precision and the device that the user asked for."""

    dtype: Literal["bfloat16", "float16", "float32"] | None = option(
        None, "Precision of a frozen backbone; by default the fastest."
    )
    device_map: str | None = option(
        None, "A device such as cpu or cuda:1, or auto to use several; by default a GPU if there is one."
    )

    def __post_init__(self) -> None:
        single_device(self.device_map)

    def keywords(self) -> dict[str, Any]:
        """Return what was given, as keywords of `from_pretrained`."""
        return {name: value for name, value in vars(self).items() if value is not None}


def single_device(device_map: Any) -> torch.device | None:
    """Return the one device that a `device_map` names, or `None` if it leaves the choice open or names several.

    Raises:
        ValueError: If this machine has no such device.
    """
    if device_map is None or isinstance(device_map, dict) or device_map in _SPREADING:
        return None
    try:
        device = torch.device(device_map)
    except RuntimeError:
        raise ValueError(f"device_map is a device such as cpu or cuda:1, or auto, not {device_map!r}.") from None
    module: Any = getattr(torch, device.type, None)
    count = module.device_count() if hasattr(module, "device_count") else 0
    if (device.index or 0) >= count:
        raise ValueError(f"device_map is {device_map}, but the number of {device.type} devices here is {count}.")
    return device

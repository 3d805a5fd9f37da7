"""Host arrays onto a device."""

from typing import Any

import numpy as np
import torch


def send(values: Any, device: torch.device, dtype: Any = np.int64) -> torch.Tensor:
    """Copy `values` to `device` without making the host wait for it."""
    tensor = torch.from_numpy(np.ascontiguousarray(values, dtype=dtype))
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)

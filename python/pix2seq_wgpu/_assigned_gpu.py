"""Finds the adapter for the GPU that a scheduler assigned. Vulkan ignores `CUDA_VISIBLE_DEVICES` and its like."""

import ctypes
import os
import sys

from ._devices import Adapter
from ._errors import DeviceError

NVIDIA, AMD, INTEL = 0x10DE, 0x1002, 0x8086
# The variables in which Ray names a worker's GPUs, and whose cards each one counts.
VARIABLES = {
    "HIP_VISIBLE_DEVICES": AMD,
    "ZE_AFFINITY_MASK": INTEL,
    "ONEAPI_DEVICE_SELECTOR": INTEL,
    "CUDA_VISIBLE_DEVICES": NVIDIA,
}


def adapter_for(gpu_id: str, adapters: list[Adapter]) -> int:
    """The place in `adapters` of the GPU that has this number or UUID. It never settles for another, or for the CPU."""
    vendor = next((vendor for name, vendor in VARIABLES.items() if os.environ.get(name)), None)
    cards = _cards(adapters, vendor)
    address = _cuda_address(gpu_id) if vendor == NVIDIA else None
    if address and any(adapters[index].pci_address for index in cards):
        chosen = [index for index in cards if _pci_order(adapters[index].pci_address) == _pci_order(address)]
    elif gpu_id.isdigit():
        chosen = cards[int(gpu_id) :][:1]
    else:
        chosen = cards if len(cards) == 1 else []
    if not chosen:
        seen = "; ".join(f"{each.description} at {each.pci_address or 'no known address'}" for each in adapters)
        raise DeviceError(
            f"Ray assigned GPU {gpu_id}{f' at {address}' if address else ''}, and no adapter is known to be that one. "
            f"The adapters are: {seen or 'none'}. Run `pix2seq-wgpu devices` on this node for what to install"
        )
    return chosen[0]


def _cards(adapters: list[Adapter], vendor: int | None) -> list[int]:
    """The best adapter of each card that the ids count, in the order of the PCI bus, with integrated ones last."""
    hardware = [index for index, adapter in enumerate(adapters) if not adapter.software]
    # Given `--num-gpus` by hand, Ray uses NVIDIA's variable for any maker's cards.
    own = [index for index in hardware if adapters[index].vendor == vendor]
    counted = own or [index for index in hardware if adapters[index].discrete] or hardware
    best: dict[object, int] = {}
    for index in counted:
        best.setdefault(adapters[index].pci_address or index, index)
    return sorted(
        best.values(), key=lambda index: (not adapters[index].discrete, _pci_order(adapters[index].pci_address))
    )


def _pci_order(address: str | None) -> list[int]:
    """The domain, bus, device and function. Drivers differ in their case and in their leading zeros."""
    return [int(part, 16) for part in address.replace(".", ":").split(":")] if address else []


def _cuda_address(gpu_id: str) -> str | None:
    """Asks NVIDIA's driver, if it is there. Its numbers put the fastest card first, and need not follow the bus."""
    try:
        cuda = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None
    # CUDA numbers the visible cards from 0.
    visible = os.environ["CUDA_VISIBLE_DEVICES"].split(",")
    device, address = ctypes.c_int(), ctypes.create_string_buffer(32)
    failed = (
        gpu_id not in visible
        or cuda.cuInit(0)
        or cuda.cuDeviceGet(ctypes.byref(device), visible.index(gpu_id))
        or cuda.cuDeviceGetPCIBusId(address, len(address), device)
    )
    return None if failed else address.value.decode()

"""GPU adapters, and the command that checks their drivers."""

import json
import logging
import os
import sys
import sysconfig
from functools import cache
from pathlib import Path
from typing import NamedTuple

from . import _native


class Adapter(NamedTuple):
    """One way to reach a GPU. A card may have several, as under both Vulkan and DX12."""

    description: str
    driver: str
    software: bool
    """Whether it only emulates a GPU."""
    discrete: bool
    """Whether it is a card of its own, rather than part of the processor."""
    vendor: int
    """Its maker's PCI id, such as 0x10DE for NVIDIA."""
    pci_address: str | None
    """Its place on the PCI bus, such as `0000:3b:00.0`, where the driver tells it."""


def devices() -> list[Adapter]:
    """The adapters, best first, as `pix2seq-wgpu devices` lists them. `Model`'s `device` takes a place in this list."""
    quieten_mesa()
    return [Adapter(**adapter) for adapter in json.loads(_native.adapters())]


def quieten_mesa() -> None:
    """Outside a desktop session, Mesa's layer that orders adapters prints errors. The command turns it off too."""
    if sys.platform == "linux" and "XDG_RUNTIME_DIR" not in os.environ:
        os.environ.setdefault("NODEVICE_SELECT", "1")


def checker_for(device: str | int) -> Path | None:
    """Gets ready to open a device. The CPU has no driver to check."""
    if device == "cpu":
        return None
    quieten_mesa()
    return checker()


@cache
def checker() -> Path | None:
    """The command that was installed with this package. A driver that crashes in it leaves Python unharmed."""
    # The scripts are beside some folder above the package, whether it went into a venv, `--user`, `--prefix` or
    # `--target`. An editable install leaves the package in its source tree.
    above = [parent / name for parent in Path(__file__).absolute().parents[1:5] for name in ("bin", "Scripts")]
    name = "pix2seq-wgpu.exe" if sys.platform == "win32" else "pix2seq-wgpu"
    for folder in [*above[:2], Path(sysconfig.get_path("scripts")), *above[2:]]:
        if os.access(folder / name, os.X_OK):
            return folder / name
    logging.getLogger("pix2seq_wgpu").warning(
        "the pix2seq-wgpu command is not installed with this package, so a new GPU driver is checked in this process"
    )
    return None

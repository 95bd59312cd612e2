"""From the id that Ray gives an actor to an adapter, on machines that are only described."""

import subprocess

import pytest
from conftest import finish, python

from pix2seq_wgpu import Adapter, DeviceError, _assigned_gpu
from pix2seq_wgpu._assigned_gpu import AMD, INTEL, NVIDIA, VARIABLES, adapter_for


def card(vendor, bus, discrete=True):
    return Adapter("a card", "", False, discrete, vendor, bus and f"0000:{bus}:00.0")


SOFTWARE = Adapter("llvmpipe", "", True, False, 0x10005, None)
# Vulkan's order is not the bus's, and the card at 3b has two drivers.
MIXED = [card(NVIDIA, "af"), card(AMD, "c1"), card(NVIDIA, "3b"), card(NVIDIA, "3b"), card(AMD, "05")]
MIXED += [card(INTEL, "00", discrete=False), SOFTWARE]
CUDA = "CUDA_VISIBLE_DEVICES"


@pytest.fixture
def choose(monkeypatch):
    def choose(variable, gpu_id, adapters):
        for name in VARIABLES:
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv(variable, gpu_id)
        monkeypatch.setattr(_assigned_gpu, "_cuda_address", lambda _: None)
        return adapter_for(gpu_id, adapters)

    return choose


@pytest.mark.parametrize(
    ("variable", "gpu_id", "adapters", "expected"),
    [
        (CUDA, "0", MIXED, 2),
        (CUDA, "1", MIXED, 0),
        ("HIP_VISIBLE_DEVICES", "0", MIXED, 4),
        ("HIP_VISIBLE_DEVICES", "1", MIXED, 1),
        ("ZE_AFFINITY_MASK", "0", MIXED, 5),
        ("ZE_AFFINITY_MASK", "0", [*MIXED, card(INTEL, "03")], 7),
        (CUDA, "0", [card(AMD, "05"), card(INTEL, "00", discrete=False)], 0),
        (CUDA, "0", [card(0, None, discrete=False)], 0),
        (CUDA, "GPU-8f2c", [card(NVIDIA, "3b"), SOFTWARE], 0),
    ],
)
def test_ids_count_one_makers_cards_along_the_bus(choose, variable, gpu_id, adapters, expected):
    assert choose(variable, gpu_id, adapters) == expected


@pytest.mark.parametrize(("gpu_id", "adapters"), [("2", MIXED), ("GPU-8f2c", MIXED), ("0", [SOFTWARE]), ("0", [])])
def test_no_other_adapter_stands_in(choose, gpu_id, adapters):
    with pytest.raises(DeviceError, match=f"Ray assigned GPU {gpu_id}"):
        choose(CUDA, gpu_id, adapters)


# Its first card is the later one on the bus, and Vulkan does not list its third.
STAND_IN_CUDA = r"""
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
int cuInit(unsigned flags) { return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return ordinal != 0; }
int cuDeviceGetPCIBusId(char *text, int length, int device) {
    const char *id = getenv("CUDA_VISIBLE_DEVICES");
    snprintf(text, length, "0000:%s:00.0", !strcmp(id, "0") ? "AF" : !strcmp(id, "2") ? "D8" : "3B");
    return 0;
}
"""


def test_nvidias_driver_has_the_last_word(tmp_path):
    compiler = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(compiler, input=STAND_IN_CUDA, text=True, check=True)
    script = f"""
        from pix2seq_wgpu._assigned_gpu import adapter_for
        for gpu_id in "0", "1", "GPU-8f2c", "2":
            os.environ["CUDA_VISIBLE_DEVICES"] = gpu_id
            try:
                print(adapter_for(gpu_id, [pix2seq_wgpu.Adapter(*each) for each in {list(map(tuple, MIXED))}]))
            except pix2seq_wgpu.DeviceError as error:
                print(str(error).split(",")[0])
    """
    printed = finish(python(script), LD_LIBRARY_PATH=str(tmp_path)).stdout
    assert printed.splitlines() == ["0", "2", "2", "Ray assigned GPU 2 at 0000:D8:00.0"]

#!/usr/bin/env python3
"""Real GPU compilers, and bad drivers, on a machine with no GPU. Needs Debian's apt and a C compiler.

    tools/mock_gpu.py compile CHIP BINARY [BENCH FLAGS]

Runs `BINARY bench` on Mesa 26's driver for a card that is not there, and lists what its compiler made of each
kernel. Nothing executes, so results and times mean nothing. CHIP is navi21 (RDNA2), navi33 (RDNA3), gfx1201 (RDNA4),
phoenix (integrated RDNA3), ampere (NVIDIA, by NVK) or m1 (Apple, no cooperative matrices). These are Mesa's
compilers, not the vendors'. Barriers are counted in the disassembly, so one in a loop counts once.

    tools/mock_gpu.py check BINARY

Compiles the default kernels of two models, at batch 1 and 32, for every chip. It fails if one spills registers, or
passes another of the limits in `faults`.

    tools/mock_gpu.py faulty refuse|crash|hang|wrong|none COMMAND...

Runs COMMAND on the lavapipe that VK_DRIVER_FILES names, dressed as a discrete GPU whose driver refuses, crashes or
hangs on every pipeline with cooperative matrices, or gets every kernel wrong.
"""

import itertools
import json
import os
import re
import shutil
import subprocess
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
HOME = Path(os.environ.get("PIX2SEQ_TOOLS_DIR", CACHE / "pix2seq-wgpu-tools")) / "mock-gpu"
LIBRARIES = HOME / "root/usr/lib/x86_64-linux-gnu"
LOADER = Path(__file__).resolve().with_suffix(".c")
CHIPS = ["navi21", "navi33", "gfx1201", "phoenix", "ampere", "m1"]
DECODER_LAYER = ["attend", "mlp", "project"]
# Each column, by the names that the three drivers give it.
COLUMNS = {
    "registers": ["VGPRs", "Number of GPRs", "GPRs"],
    "spills": ["Spilled VGPRs", "Spills to memory", "Spills"],
    "waves": ["Subgroups per SIMD", "Max warps/SM"],
    "shared": ["LDS size"],
    "instructions": ["Instructions", "Instruction count"],
    "cycles": ["Latency", "Static cycle count"],
    "compile_ms": ["Compile ms"],
}

Kernel = dict[str, Any]


def unpack_mesa() -> None:
    """Unpacks Mesa from trixie-backports, with its own C library, into HOME. The system is left alone."""
    for folder in ("lists/partial", "cache/archives/partial", "none"):
        (HOME / folder).mkdir(parents=True, exist_ok=True)
    targets = subprocess.check_output(
        ["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)"], text=True
    )
    mirror = next(uri for uri in targets.split() if uri.rstrip("/").endswith("/debian"))
    keyring = "/usr/share/keyrings/debian-archive-keyring.gpg"
    suites = [f"deb [signed-by={keyring}] {mirror} {suite} main\n" for suite in ("trixie", "trixie-backports")]
    (HOME / "sources.list").write_text("".join(suites))
    (HOME / "status").touch()
    places = {
        "Etc::sourcelist": "sources.list",
        "Etc::sourceparts": "none",
        "State::lists": "lists",
        "Cache": "cache",
        "State::status": "status",
    }
    apt = [
        "apt-get",
        "-qq",
        "-oDebug::NoLocking=1",
        "-oAPT::Sandbox::User=root",
        *(f"-oDir::{key}={HOME / name}" for key, name in places.items()),
    ]
    subprocess.run([*apt, "update"], check=True, stdout=sys.stderr)
    subprocess.run(
        [
            *apt,
            "install",
            "-y",
            "--download-only",
            "--no-install-recommends",
            "-t",
            "trixie-backports",
            "mesa-vulkan-drivers",
            "mesa-drm-shim",
            "libvulkan-dev",
        ],
        check=True,
        stdout=sys.stderr,
    )
    for package in HOME.glob("cache/archives/*.deb"):
        subprocess.run(["dpkg", "-x", package, HOME / "root"], check=True)
    for headers in ("vulkan", "vk_video"):
        shutil.copytree(HOME / "root/usr/include" / headers, HOME / "include" / headers, dirs_exist_ok=True)


def stand_in_loader() -> Path:
    if not (HOME / "include/vk_video").exists():
        unpack_mesa()
    library = HOME / "loader/libvulkan.so.1"
    library.parent.mkdir(exist_ok=True)
    if not library.exists() or library.stat().st_mtime < LOADER.stat().st_mtime:
        subprocess.run(["cc", "-O1", "-shared", "-fPIC", f"-I{HOME}/include", "-o", library, LOADER], check=True)
    return library.parent


def compile_for(chip: str, binary: str, flags: list[str]) -> Path:
    """The folder with each kernel's SPIR-V, disassembly and statistics."""
    loader, out, cache = stand_in_loader(), HOME / "out" / chip, HOME / "models"
    driver, shim = {"ampere": ("nouveau", "nouveau"), "m1": ("asahi", "asahi")}.get(chip, ("radeon", "amdgpu"))
    environment = os.environ | {
        "VK_DRIVER_FILES": f"{HOME}/root/usr/share/vulkan/icd.d/{driver}_icd.json",
        "NODEVICE_SELECT": "1",
        "AMDGPU_GPU_ID": chip,
        "NOUVEAU_CHIPSET": "172",
        "MESA_SHADER_CACHE_DISABLE": "true",
        "WGPU_BACKEND": "vulkan",
        "WGPU_DEBUG": "1",
        "MOCK_LOADER": f"{LIBRARIES}/libvulkan.so.1",
        "PIX2SEQ_BUCKET_URL": "http://127.0.0.1:9",
        "PIX2SEQ_CACHE_DIR": str(cache),
        # No known-answer check can pass where nothing executes.
        "PIX2SEQ_FAST_PATHS": "unchecked",
    }
    shutil.rmtree(out, ignore_errors=True)
    out.mkdir(parents=True)
    start = [f"{LIBRARIES}/ld-linux-x86-64.so.2", "--library-path", f"{loader}:{LIBRARIES}"]
    start += ["--preload", f"{LIBRARIES}/lib{shim}_noop_drm_shim.so"]
    command = [*start, str(Path(binary).resolve()), "bench", "--device", "gpu", "--runs", "1", *flags]
    ran = subprocess.run(command, env=environment | {"MOCK_OUT": str(out)}, capture_output=True, text=True, timeout=300)
    # The binary rightly notices that nothing was computed. Any other error means that kernels are missing.
    if ran.returncode != 0 and "did not do the work" not in ran.stderr:
        sys.exit(ran.stderr[-2000:])
    return out


def kernels_in(out: Path) -> list[Kernel]:
    """Also saves them as kernels.json."""
    workgroups: dict[str, Counter[int]] = defaultdict(Counter)
    for trace in out.glob("*.trace"):
        for number, groups in re.findall(r"(\d+) (\d+)\n", trace.read_text()):
            workgroups[number][int(groups)] += 1
    kernels = []
    for path in sorted(out.glob("*.txt")):
        said = dict(line.split("=", 1) for line in path.read_text().splitlines())
        kernel: Kernel = {"file": path.stem, "kernel": said.get("Label", "?")}
        for column, names in COLUMNS.items():
            kernel[column] = next((int(said[name]) for name in names if name in said), None)
        code = path.with_suffix(".asm")
        barriers = len(re.findall(r"s_barrier(?!_signal)|bar\.sync", code.read_text())) if code.exists() else None
        kernels.append(kernel | {"barriers": barriers, "workgroups": dict(workgroups[path.stem])})
    if not kernels:
        sys.exit("no kernel was compiled")
    (out / "kernels.json").write_text(json.dumps(kernels, indent=1))
    return kernels


def report(out: Path) -> None:
    kernels = kernels_in(out)
    table = [[*list(kernels[0])[:-1], "{workgroups: dispatches}"]]
    table += [["-" if cell is None else str(cell) for cell in kernel.values()] for kernel in kernels]
    widths = [max(map(len, column)) for column in zip(*table)]
    for line in table:
        print("  ".join(cell.ljust(width) for cell, width in zip(line, widths)).rstrip())
    print(f"SPIR-V, disassembly and kernels.json are in {out}")


def faults(kernel: Kernel, chip: str, model: str, batch: int) -> Iterator[str]:
    if kernel["spills"] != 0:
        yield f"spills {kernel['spills']} registers"
    if chip == "navi33" and kernel["waves"] < 4:
        yield f"runs only {kernel['waves']} waves"
    if chip == "navi33" and kernel["kernel"] in DECODER_LAYER and kernel["barriers"] > 12:
        yield f"has {kernel['barriers']} barriers"
    is_wide = chip in ("navi33", "ampere") and (model, batch) == ("vit-b-640", 32)
    if is_wide and kernel["kernel"] in DECODER_LAYER and min(kernel["workgroups"]) < 64:
        yield f"runs on only {min(kernel['workgroups'])} workgroups"


def check(binary: str) -> None:
    found = []
    print("chip     model       batch  kernels  spills  fewest waves  most barriers and fewest workgroups in a layer")
    for chip, model, batch in itertools.product(CHIPS, ["resnet-640", "vit-b-640"], [1, 32]):
        kernels = kernels_in(compile_for(chip, binary, ["--model", model, "--batch", str(batch)]))
        layer = [kernel for kernel in kernels if kernel["kernel"] in DECODER_LAYER]
        spills = sum(kernel["spills"] != 0 for kernel in kernels)
        waves = min(kernel["waves"] or 0 for kernel in kernels) or "-"
        barriers = max(kernel["barriers"] or 0 for kernel in layer) or "-"
        groups = min(count for kernel in layer for count in kernel["workgroups"])
        print(
            f"{chip:8} {model:11} {batch:5} {len(kernels):8} {spills:7} {waves:>13} {barriers:>14} {groups:>22}",
            flush=True,
        )
        for kernel in kernels:
            name = f"{chip}, {model} at batch {batch}: {kernel['kernel']}"
            found += [f"{name} {fault}" for fault in faults(kernel, chip, model, batch)]
    if found:
        sys.exit("\n".join(found))


def faulty(fault: str, command: list[str]) -> None:
    real = HOME / "real-loader.so"
    loader = stand_in_loader()
    if not real.exists():
        shutil.copy("/usr/lib/x86_64-linux-gnu/libvulkan.so.1", real)  # Debian's libvulkan1
    os.execvpe(
        command[0],
        command,
        os.environ | {"MOCK_FAULT": fault, "MOCK_LOADER": str(real), "LD_LIBRARY_PATH": str(loader)},
    )


match sys.argv[1:]:
    case ["compile", chip, binary, *flags]:
        report(compile_for(chip, binary, flags))
    case ["check", binary]:
        check(binary)
    case ["faulty", fault, *command] if command:
        faulty(fault, command)
    case _:
        sys.exit(__doc__)

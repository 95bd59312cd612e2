"""maturin's build backend, with the `pix2seq-wgpu` command added to the wheel.

maturin builds either an extension module or a program. This builds the program first, and leaves it in the folder whose
files maturin packs as they are.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import maturin

Settings = Mapping[str, Any] | None
DATA = Path(maturin.get_config()["data"])
os.environ["MATURIN_NO_MISSING_BUILD_BACKEND_WARNING"] = "1"


def build_command(settings: Settings) -> Path:
    """Builds it with the module's own features and target, so that the two share one compilation of the library."""
    if shutil.which("cargo") is None:
        sys.exit("building pix2seq-wgpu needs Rust 1.95 or later, from https://rustup.rs")
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--features")
    parser.add_argument("--target")
    shared, _ = parser.parse_known_args(maturin.get_maturin_pep517_args(settings))
    cargo = "cargo build --release --message-format json-render-diagnostics --bin pix2seq-wgpu".split()
    cargo += ["--package", "pix2seq-wgpu", "--package", "pix2seq-wgpu-python"]
    cargo += [f"--{name}={value}" for name, value in vars(shared).items() if value]
    messages = map(json.loads, subprocess.check_output(cargo).splitlines())
    return next(Path(message["executable"]) for message in messages if message.get("executable"))


def hook(name: str, packs_command: bool) -> Callable[..., str]:
    def run(folder: str, config_settings: Settings = None, *rest: Any, **keywords: Any) -> str:
        (DATA / "scripts").mkdir(parents=True, exist_ok=True)
        try:
            if packs_command:
                shutil.copy(build_command(config_settings), DATA / "scripts")
            return str(getattr(maturin, name)(folder, config_settings, *rest, **keywords))
        finally:
            # Without the folder, a bare `maturin build` fails, rather than pack an old command or none.
            shutil.rmtree(DATA)

    return run


build_wheel = hook("build_wheel", packs_command=True)
build_editable = hook("build_editable", packs_command=True)
build_sdist = hook("build_sdist", packs_command=False)
prepare_metadata_for_build_wheel = hook("prepare_metadata_for_build_wheel", packs_command=False)
prepare_metadata_for_build_editable = prepare_metadata_for_build_wheel

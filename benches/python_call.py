"""What the Python package costs: one call against the Rust call, and a list against the command.

It uses `shapes` on the CPU, where the model takes so little time that the layer around it shows. The two sides take
turns, since a machine's speed drifts. Run it as `tools/check-python bench`.
"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import cycle
from pathlib import Path
from statistics import median

import numpy as np
from PIL import Image

import pix2seq_wgpu

SCENES = sorted((Path(__file__).resolve().parent.parent / "tests/fixtures/shapes/scenes").iterdir())
COMMAND = str(Path(sys.executable).with_name("pix2seq-wgpu"))
model = pix2seq_wgpu.Model("shapes", device="cpu")


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def one_call(rust_call: str, path: Path) -> None:
    array = np.asarray(Image.open(path))
    blue_first, thresholds = array[..., ::-1].copy(), cycle([0.51, 0.52])
    forms: dict[str, Callable[[], object]] = {
        "predict(array)": lambda: model.predict(array),
        "predict(array).boxes": lambda: model.predict(array).boxes,
        "predict(array, bgr=True)": lambda: model.predict(blue_first, bgr=True),
        # A call that is slow, or whose options have changed, runs on another thread.
        "predict(array), if slow": lambda: model.predict(array, conf=next(thresholds)),
    }
    with subprocess.Popen([rust_call, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as rust:
        assert rust.stdin and rust.stdout
        rounds = []
        for _ in range(200):
            print(9, file=rust.stdin, flush=True)
            in_rust = median(json.loads(rust.stdout.readline()))
            rounds.append([in_rust, *(median(seconds(form) for _ in range(9)) - in_rust for form in forms.values())])
    print(f"{'Model::predict, in Rust':26} {1e3 * np.median(rounds, axis=0)[0]:7.3f} ms")
    for name, extra in zip(forms, np.median(rounds, axis=0)[1:]):
        print(f"{name:26} {1e3 * extra:+7.3f} ms")


def long_list(folder: Path) -> None:
    paths = pix2seq_wgpu.find_pictures(folder)
    arrays = [np.asarray(Image.open(path)) for path in paths]
    run = [COMMAND, "run", str(folder), "--model", "shapes", "--device", "cpu", "--json"]
    forms: dict[str, Callable[[], object]] = {
        "the command": lambda: subprocess.run(run, check=True, capture_output=True),
        "predict(paths)": lambda: pix2seq_wgpu.Model("shapes", device="cpu").predict(paths),
        "predict(arrays)": lambda: pix2seq_wgpu.Model("shapes", device="cpu").predict(arrays),
    }
    rounds = [[seconds(form) for form in forms.values()] for _ in range(5)]
    for name, time_taken in zip(forms, np.median(rounds, axis=0)):
        print(f"{name:26} {time_taken:7.2f} s for {len(paths)} pictures")


with tempfile.TemporaryDirectory() as scratch:
    pictures = [Image.open(scene).convert("RGB").resize((640, 480)) for scene in SCENES]
    for number in range(1000):
        pictures[number % len(pictures)].save(Path(scratch, f"{number}.jpg"))
    long_list(Path(scratch))
    # Two JPEG decoders round differently, and both sides must get the same pixels.
    pictures[0].save(Path(scratch, "one.png"))
    one_call(sys.argv[1], Path(scratch, "one.png"))

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import pix2seq_wgpu

ROOT = Path(__file__).resolve().parents[2]
FIXTURES = ROOT / "tests/fixtures"
SCENES = sorted((FIXTURES / "shapes/scenes").iterdir())
COMMAND = Path(sys.executable).with_name("pix2seq-wgpu")


@pytest.fixture(scope="session", autouse=True)
def offline(tmp_path_factory):
    os.environ["PIX2SEQ_BUCKET_URL"] = "http://127.0.0.1:1"
    os.environ.setdefault("PIX2SEQ_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session")
def model():
    return pix2seq_wgpu.Model("shapes", device="cpu")


@pytest.fixture
def array():
    """Three shapes, in a picture that is wider than it is high."""
    return np.array(Image.open(SCENES[2]).convert("RGB").resize((160, 120)))


def command(*arguments, check=True):
    return subprocess.run([COMMAND, *map(str, arguments)], check=check, capture_output=True, text=True).stdout


def run_lines(*arguments, device="cpu"):
    printed = command("run", "--model", "shapes", "--device", device, "--json", *arguments)
    return [json.loads(line) for line in printed.splitlines()]


def found(result):
    """All that the model wrote, which differs if any pixel does, and nothing about where the picture came from."""
    return result.to_dict(tokens=True) | {"image": None}


def python(code):
    """The command line that runs a script in an interpreter of its own."""
    start = f"import os, time, pix2seq_wgpu\nSCENE = {str(SCENES[2])!r}\n"
    return [sys.executable, "-c", start + textwrap.dedent(code)]


def finish(arguments, **environment):
    ran = subprocess.run(arguments, env=os.environ | environment, capture_output=True, text=True, timeout=300)
    assert ran.returncode == 0, ran.stderr
    return ran

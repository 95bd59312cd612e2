"""On a software GPU, which `tools/mock_gpu.py` dresses as hardware with a good or a bad driver."""

import json
import sys

import pytest
from conftest import ROOT, SCENES, finish, python, run_lines

import pix2seq_wgpu


def posing(fault, arguments):
    return [sys.executable, ROOT / "tools/mock_gpu.py", "faulty", fault, *arguments]


def test_results_equal_the_commands():
    model = pix2seq_wgpu.Model("shapes", device="gpu")
    assert model.device == pix2seq_wgpu.devices()[0].description
    results = [result.to_dict(tokens=True) for result in model.predict(SCENES[:3])]
    assert results == run_lines(*SCENES[:3], "--tokens", device="gpu")


@pytest.mark.parametrize(
    ("fault", "told", "device"),
    [("crash", "the driver crashed on them", "llvmpipe"), ("wrong", "passing over adapter 0", "CPU")],
)
def test_a_bad_driver_does_not_take_python_with_it(fault, told, device, tmp_path):
    script = """
        import json
        model = pix2seq_wgpu.Model("shapes")
        print(json.dumps([model.device, len(model.predict(SCENE))]))
    """
    ran = finish(posing(fault, python(script)), PIX2SEQ_CACHE_DIR=str(tmp_path))
    used, objects = json.loads(ran.stdout)
    assert told in ran.stderr and used.startswith(device) and objects == 3


def test_exits_are_clean_in_a_fork_and_while_the_driver_is_at_work():
    script = """
        import signal, sys
        model = pix2seq_wgpu.Model("shapes", device="gpu")
        model.predict(SCENE)
        if os.fork() == 0:
            signal.alarm(20)
            del model
            sys.exit()
        assert os.wait()[1] == 0
        signal.signal(signal.SIGALRM, lambda *_: sys.exit())
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        model.predict([SCENE] * 1000)
        sys.exit("it was not interrupted")
    """
    finish(python(script))

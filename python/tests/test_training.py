import pytest
from conftest import FIXTURES, SCENES, command

import pix2seq_wgpu

DATA = {"annotations": FIXTURES / "shapes/truth.json", "images": FIXTURES / "shapes/scenes"}
SETTINGS = DATA | {"model": "shapes", "device": "cpu", "steps": 12, "batch": 4}


def test_an_interrupted_run_continues_to_the_commands_model(tmp_path):
    command("train", "-o", tmp_path / "theirs.safetensors", *(f"--{name}={it}" for name, it in SETTINGS.items()))
    output, seen = tmp_path / "ours.safetensors", []

    def interrupt(step, steps, loss):
        if step == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        pix2seq_wgpu.train(output=output, progress=interrupt, **SETTINGS)
    assert not output.exists()
    run = pix2seq_wgpu.train(output=output, progress=lambda *news: seen.append(news), **SETTINGS)
    assert seen[0][0] > 3 and seen[-1] == (12, 12, run.losses[-1])
    assert len(run.losses) == 12 and 12 in run.ap and run.log.exists() and run.plot.exists()
    assert run.model.read_bytes() == (tmp_path / "theirs.safetensors").read_bytes()
    assert pix2seq_wgpu.Model(run.model, device="cpu").predict(SCENES[2]).width == 128


def test_mistakes_are_fitting_exceptions(tmp_path):
    mine = tmp_path / "mine.safetensors"
    mine.write_text("mine")
    with pytest.raises(FileExistsError, match="overwrite"):
        pix2seq_wgpu.train(output=mine, **SETTINGS)
    with pytest.raises(ValueError, match="rate"):
        pix2seq_wgpu.train(output=tmp_path / "a", rate=-1, **SETTINGS)
    with pytest.raises(FloatingPointError):
        pix2seq_wgpu.train(output=tmp_path / "b", rate=1e30, **SETTINGS)
    assert mine.read_text() == "mine"

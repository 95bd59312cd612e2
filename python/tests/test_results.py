"""Results equal the command's, and each view of them holds the same numbers."""

import inspect
import io
import json
import pickle
import re
import shutil

import numpy as np
import pytest
import supervision
from conftest import FIXTURES, SCENES, command, found, run_lines
from PIL import Image

import pix2seq_wgpu

EVERYTHING = "detect,segment,keypoints,caption"


@pytest.mark.parametrize(
    ("keywords", "flags"),
    [
        ({}, ""),
        ({"task": EVERYTHING, "samples": 3}, f"--task {EVERYTHING} --samples 3"),
        ({"task": ["caption"], "temperature": 2, "seed": 5}, "--task caption --temperature 2 --seed 5"),
        ({"conf": 0, "max_objects": 6, "greedy": True}, "--conf 0 --max-objects 6 --greedy"),
        ({"classes": ["circle", np.int64(1)], "stop_early": True}, "--classes circle,1 --stop-early"),
        ({"top_p": 1, "top_k": 9, "batch": 3, "conf": None}, "--top-p 1 --top-k 9 --batch 3"),
        ({"task": "segment", "box": (9, 8, 70, 60, "circle")}, "--task segment --box 9,8,70,60,circle"),
        ({"task": "keypoints", "box": np.array([[9.5, 8, 70, 60, 1]])}, "--task keypoints --box 9.5,8,70,60,1"),
    ],
)
def test_keywords_give_what_flags_give(model, keywords, flags):
    listed = [result.to_dict(tokens=True) for result in model.predict(SCENES, **keywords)]
    assert listed == run_lines(*SCENES, "--tokens", *flags.split())
    assert [model.predict(SCENES[20], **keywords).to_dict()] == run_lines(SCENES[20], *flags.split())


def test_every_flag_of_run_is_a_keyword_or_is_about_files():
    flags = {flag.replace("-", "_") for flag in re.findall(r"^ +(?:-\w, )?--([\w-]+)", command("run", "-h"), re.M)}
    of_the_model = {"model", "device", "precision", "window"}
    of_files = {"output", "crops", "root", "overwrite", "resume", "format", "json", "tokens", "shard", "help"}
    of_files |= {"videos", "frames", "attention"}
    of_methods = {*inspect.signature(pix2seq_wgpu.Model.stream).parameters}
    of_methods |= {*inspect.signature(pix2seq_wgpu.Result.plot).parameters}
    assert flags - of_the_model - of_files - of_methods == set(pix2seq_wgpu.Options.__annotations__)


def test_precision_window_and_a_checkpoints_folder():
    model = pix2seq_wgpu.Model(FIXTURES / "shapes/checkpoint", device="cpu", precision="f32", window=1)
    expected = run_lines(SCENES[0], "--tokens", "--precision", "f32", "--window", "1")
    assert [model.predict(SCENES[0]).to_dict(tokens=True)] == expected


def test_boxes_from_a_file(model, tmp_path):
    truth = tmp_path / "truth.json"
    truth.write_text((FIXTURES / "shapes/truth.json").read_text().replace('"circle"', '"disc"'))
    results = model.predict(SCENES[:4], task="segment", boxes=truth, map={"disc": "circle"})
    expected = run_lines(*SCENES[:4], "--task", "segment", "--boxes", truth, "--map", "disc=circle")
    assert [result.to_dict() for result in results] == expected
    assert any("circle" in result.labels for result in results)


def test_tiles_find_what_one_look_cannot(model, tmp_path):
    scenes = [np.asarray(Image.open(scene).convert("RGB").resize((128, 128))) for scene in SCENES[:6]]
    mosaic = np.vstack([np.hstack(scenes[:3]), np.hstack(scenes[3:])])
    Image.fromarray(mosaic).save(tmp_path / "mosaic.png")
    [expected] = run_lines(tmp_path / "mosaic.png", "--task", "segment", "--tile", "128", "--overlap", "0.4")
    for pictures in mosaic, [mosaic]:
        result = model.predict(pictures, task="segment", tile=128, overlap=0.4)
        assert (result[0] if pictures is not mosaic else result).to_dict() == expected | {"image": ""}
    assert len(expected["detections"]) > len(model.predict(mosaic))


def test_a_full_list_is_told_of_once(array, caplog):
    model = pix2seq_wgpu.Model("shapes", device="cpu")
    assert [model.predict(array, max_objects=count).is_full for count in (8, 2, 2)] == [False, True, True]
    assert caplog.text.count("fills the model's whole list") == 1


def test_no_boxes_give_no_objects(model, array):
    assert model.predict(array, task="segment", box=[]).masks.shape == (0, 120, 160)


def test_arrays_hold_the_numbers_of_the_json(model, array):
    result = model.predict(array, task=EVERYTHING)
    line = result.to_dict(tokens=True)
    objects = line["detections"]
    assert (len(result), result.width, result.height, result.caption) == (3, 160, 120, line["caption"])
    assert np.array_equal(result.boxes, np.float32([each["box"] for each in objects]))
    assert np.array_equal(result.scores, np.float32([each["score"] for each in objects]))
    assert result.labels == [model.classes[id] for id in result.class_ids] == [each["label"] for each in objects]
    assert [model.spell(token) for token in result.tokens[5 * result.indices + 4]] == [
        ("class", label) for label in result.labels
    ]
    assert result.probabilities.shape == result.tokens.shape
    assert [sequence.tokens.tolist() for sequence in result.sequences] == [each["tokens"] for each in line["sequences"]]

    assert set(result.labels) > {"triangle"}
    for each, mask, pose in zip(objects, result.masks, result.keypoints, strict=True):
        assert np.array_equal(mask, supervision.rle_to_mask(each["mask"]["counts"], (160, 120)))
        points = [[point["x"], point["y"], point["score"]] for point in each.get("keypoints", [])]
        assert np.array_equal(pose[: len(points)], np.float32(points).reshape(-1, 3))
        assert np.isnan(pose[len(points) :]).all() and bool(points) == (each["label"] == "triangle")


def test_what_was_not_asked_for_is_none_and_what_was_not_found_is_empty(model, array):
    plain = model.predict(array)
    assert (plain.masks, plain.keypoints, plain.caption, plain.path) == (None, None, None, None)
    empty = model.predict(np.zeros((9, 7), np.uint8), task="segment,keypoints", conf=1)
    shapes = [each.shape for each in (empty.boxes, empty.scores, empty.masks, empty.keypoints)]
    assert shapes == [(0, 4), (0,), (0, 9, 7), (0, 3, 3)]
    assert len(empty.to_supervision()) == 0 and model.predict([]) == []


def test_supervision_takes_a_result(model, array):
    result = model.predict(array, task="segment")
    detections = result.to_supervision()
    assert np.array_equal(detections.xyxy, result.boxes) and list(detections["class_name"]) == result.labels
    assert np.array_equal(detections.area, result.masks.sum(axis=(1, 2)))
    assert not np.array_equal(supervision.MaskAnnotator().annotate(array.copy(), detections), array)


def test_plot_is_the_commands_picture(model, tmp_path, monkeypatch):
    monkeypatch.chdir(SCENES[2].parent)
    result = model.predict(SCENES[2].name, task=EVERYTHING)
    run_lines(SCENES[2], "--task", EVERYTHING, "-o", tmp_path)
    monkeypatch.chdir(tmp_path)
    saved = np.asarray(Image.open(SCENES[2].name))
    assert np.array_equal(result.plot(), saved)
    assert np.array_equal(Image.open(io.BytesIO(result._repr_png_())), saved)
    blue_first = np.asarray(Image.open(SCENES[2]).convert("RGB"))[..., ::-1].copy()
    assert np.array_equal(model.predict(blue_first, bgr=True, task=EVERYTHING).plot(), saved[..., ::-1])


@pytest.mark.parametrize(
    ("style", "flags"),
    [
        ({"hide_labels": True}, "--hide-labels"),
        ({"hide_scores": True, "line_width": 4}, "--hide-scores --line-width 4"),
    ],
)
def test_plot_takes_the_drawing_flags(model, tmp_path, style, flags):
    run_lines(SCENES[2], "-o", tmp_path, *flags.split())
    result = model.predict(SCENES[2])
    assert np.array_equal(result.plot(**style), Image.open(tmp_path / SCENES[2].name))
    assert np.array_equal(result.picture, Image.open(SCENES[2]).convert("RGB"))


def test_a_notebook_gets_a_large_picture_made_small(model, array):
    result = model.predict(array.repeat(20, axis=0).repeat(20, axis=1))
    assert Image.open(io.BytesIO(result._repr_png_())).size == (1024, 768)


def test_plot_refuses_a_file_that_has_been_replaced(model, array, tmp_path):
    result = model.predict(shutil.copy(SCENES[0], tmp_path / "a.png"))
    Image.fromarray(array).save(tmp_path / "a.png")
    with pytest.raises(pix2seq_wgpu.PictureError, match="a.png: its size has changed"):
        result.plot()


def test_results_pickle(model, array):
    for result in [model.predict(array, task=EVERYTHING), *model.predict([SCENES[0], array, Image.open(SCENES[1])])]:
        copy = pickle.loads(pickle.dumps(result))
        assert found(copy) == found(result) and np.array_equal(copy.plot(), result.plot())


def test_export_reads_dicts(model, tmp_path):
    lines = tmp_path / "lines.jsonl"
    lines.write_text("".join(json.dumps(result.to_dict()) + "\n" for result in model.predict(SCENES)))
    direct = command("run", *SCENES, "--model", "shapes", "--device", "cpu", "--format", "coco")
    assert json.loads(command("export", lines, "--format", "coco"))["annotations"] == json.loads(direct)["annotations"]


def test_raw_prompts(model, array):
    result, encoded = model.predict(array, greedy=True), model.encode(array)
    whole, rest = encoded.generate([[10], [10, *result.tokens[:5]]], 10)
    assert np.array_equal(whole.tokens, result.tokens[:10]) and np.array_equal(rest.tokens[:5], result.tokens[5:10])
    assert np.allclose(whole.probabilities, result.probabilities[:10], atol=1e-4)
    corner = encoded.tokens_to_point(*whole.tokens[:2])
    assert np.allclose(corner, result.boxes[result.indices == 0][0, :2], atol=1e-3)
    assert encoded.point_to_tokens(*corner) == tuple(whole.tokens[:2])
    assert len(encoded.generate([[10]], 40, stop_tokens=[whole.tokens[4]])[0].tokens) == 5
    first, second = (encoded.generate([[10]], 40, top_p=0.99, seed=seed)[0].tokens for seed in (1, 2))
    assert not np.array_equal(first, second)

"""The class for Ray Data: on batches of our own, and then on a cluster."""

import json
import os
import shutil
import socket
import sys

import numpy as np
import pyarrow.parquet
import pytest
import ray
from conftest import ROOT, SCENES, command, finish, run_lines

from pix2seq_wgpu.ray import SCHEMA, Predictor

EVERYTHING = "segment,keypoints,caption"


def test_rows_export_as_the_commands_lines_do(tmp_path):
    paths = np.array([str(path) for path in SCENES[:6]], object)
    table = Predictor("shapes", device="cpu", task=EVERYTHING)({"path": paths})
    assert table.schema == SCHEMA
    (tmp_path / "rows.json").write_text("".join(json.dumps(row) + "\n" for row in table.to_pylist()))
    (tmp_path / "lines.json").write_text(
        "".join(json.dumps(row) + "\n" for row in run_lines(*paths, "--task", EVERYTHING))
    )
    ours, its = (command("export", tmp_path / name, "--format", "coco") for name in ("rows.json", "lines.json"))
    assert ours == its and "segmentation" in ours


def test_a_bad_picture_is_a_row_with_an_error_and_other_columns_stay():
    contents = np.array([SCENES[2].read_bytes(), b"", None], object)
    batch = {"bytes": contents, "path": np.array(["a", "b", "c"], object), "camera": np.arange(3)}
    predictor = Predictor("shapes", device="cpu")
    rows = predictor(batch).to_pylist()
    assert [(row["image"], row["camera"], len(row["detections"])) for row in rows] == [
        ("a", 0, 3),
        ("b", 1, 0),
        ("c", 2, 0),
    ]
    assert rows[0]["error"] is None and rows[1]["error"] == "the file is empty" and "NoneType" in rows[2]["error"]
    assert predictor({"path": np.array(["absent.png"])})["error"].to_pylist() == ["No such file or directory"]


def test_arrays_and_bad_options(array):
    assert len(Predictor("shapes", device="cpu")({"image": array[None]}).to_pylist()[0]["detections"]) == 3
    with pytest.raises(ValueError, match="circel"):
        Predictor("shapes", device="cpu", classes="circel")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """One node with two GPUs, which are the software one listed twice and dressed as hardware."""
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "Ray probes the network; use tools/check-python"
    driver = os.environ["VK_DRIVER_FILES"]
    second = shutil.copy(driver, tmp_path_factory.mktemp("driver") / "second.json")
    mock = [sys.executable, ROOT / "tools/mock_gpu.py", "faulty", "none", "env", "-0"]
    posing = dict(pair.split("=", 1) for pair in finish(mock).stdout.split("\0") if pair)
    posing |= {"VK_DRIVER_FILES": f"{driver}:{second}", "PIX2SEQ_FAST_PATHS": "off", "RAY_USAGE_STATS_ENABLED": "0"}
    with pytest.MonkeyPatch.context() as patch:
        for name, value in posing.items():
            patch.setenv(name, value)
        patch.setenv("RAY_ADDRESS", ray.init(num_cpus=4, num_gpus=2, include_dashboard=False).address_info["address"])
        yield
        ray.shutdown()


@pytest.mark.cluster
def test_each_actor_takes_what_ray_gave_it(cluster):
    @ray.remote
    class Actor(Predictor):
        def report(self):
            return (
                ray.get_runtime_context().get_accelerator_ids()["GPU"],
                self.model._arguments["device"],
                self.model.device,
            )

    actors = [Actor.options(num_gpus=gpus, num_cpus=1).remote("shapes") for gpus in (1, 1, 0)]
    *on_gpus, on_cpu = ray.get([actor.report.remote() for actor in actors])
    assert sorted(report[:2] for report in on_gpus) == [(["0"], 0), (["1"], 1)]
    assert all("llvmpipe" in report[2] for report in on_gpus) and on_cpu == ([], "cpu", "CPU (1 threads)")


@pytest.mark.cluster
def test_the_example_writes_parquet(cluster, tmp_path):
    example = [sys.executable, ROOT / "python/examples/ray_folder.py", SCENES[0].parent, tmp_path / "rows"]
    finish([*example, "--model", "shapes", "--parquet", "--actors", "1"])
    table = pyarrow.parquet.read_table(tmp_path / "rows").sort_by("image")
    boxes = [
        [[each["box"] for each in row["detections"]] for row in rows]
        for rows in (table.to_pylist(), run_lines(*SCENES))
    ]
    assert table.schema.names == SCHEMA.names and boxes[0] == boxes[1]

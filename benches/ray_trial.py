"""Runs python/examples/ray_folder.py on a local cluster of two nodes, and kills one of its two actors midway.

Some of the pictures are damaged. The trial fails unless each picture has exactly one row, and `export` makes of the
rows what it makes of the command's lines. Ray probes the network as it starts, so run this as `tools/check-python ray`.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import ray
from ray.cluster_utils import Cluster

ROOT = Path(__file__).resolve().parent.parent
COMMAND = str(Path(sys.executable).with_name("pix2seq-wgpu"))
DAMAGED_EVERY = 50


def make_pictures(folder: Path, count: int) -> set[str]:
    """Returns the paths of the damaged ones, which are cut short, empty or not pictures at all."""
    scenes = [path.read_bytes() for path in sorted((ROOT / "tests/fixtures/shapes/scenes").iterdir())]
    damaged = set()
    for number in range(count):
        path, content = folder / f"{number // 1000}/{number:06}.png", scenes[number % len(scenes)]
        if number % DAMAGED_EVERY == 7:
            content = [content[: len(content) // 2], b"", b"not a picture"][number % 3]
            damaged.add(str(path))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return damaged


def predictors() -> list[dict]:
    actors = ray._private.state.actors().values()
    return [actor for actor in actors if "Predictor" in actor["ActorClassName"]]


def rows_in(folder: Path) -> int:
    return sum(path.read_bytes().count(b"\n") for path in folder.glob("*.json"))


def run_and_kill(pictures: Path, output: Path, count: int) -> None:
    example = [ROOT / "python/examples/ray_folder.py", pictures, output, "--model", "shapes"]
    start, job = time.perf_counter(), subprocess.Popen([sys.executable, *map(str, example)])
    # A short job is hit sooner, while the actors are sure to have blocks left.
    while (written := rows_in(output)) < max(1, min(count // 2, count - 2500)):
        assert job.poll() is None, "the job ended early"
        time.sleep(0.2)
    actors = predictors()
    assert len({actor["Address"]["NodeID"] for actor in actors}) == 2, "the actors are not on two nodes"
    os.kill(actors[0]["Pid"], signal.SIGKILL)
    print(f"killed an actor after {time.perf_counter() - start:.0f} s, with {written} rows written", flush=True)
    assert job.wait() == 1, "the example's exit status must tell of the damaged pictures"
    assert any(actor["NumRestarts"] for actor in predictors()), "the actor had no work left when it was killed"
    print(f"the job took {time.perf_counter() - start:.0f} s", flush=True)


def exported(*files: Path) -> bytes:
    export = [COMMAND, "export", *map(str, files), "--format", "coco", "--partial"]
    return subprocess.check_output(export, stderr=subprocess.DEVNULL)


def check(pictures: Path, output: Path, damaged: set[str]) -> None:
    files = sorted(output.glob("*.json"))
    rows = [json.loads(line) for file in files for line in file.read_text().splitlines()]
    assert Counter(row["image"] for row in rows) == Counter(map(str, pictures.rglob("*.png")))
    assert {row["image"] for row in rows if row["error"]} == damaged

    start, lines = time.perf_counter(), output.with_name("command.jsonl")
    run = [COMMAND, "run", str(pictures), "--model", "shapes", "--device", "cpu", "--json", "--batch", "8"]
    lines.write_bytes(subprocess.run(run, capture_output=True).stdout)
    print(f"the command alone took {time.perf_counter() - start:.0f} s")
    assert exported(*files) == exported(lines), "the rows differ from the command's results"
    print(f"{len(rows)} pictures have one row each, {len(damaged)} with an error; they export as the command's do")


def main(count: int) -> None:
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("this needs a network namespace with nothing but loopback; run `tools/check-python ray`")
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_DATA_DISABLE_PROGRESS_BARS="1")
    with tempfile.TemporaryDirectory() as scratch:
        pictures, output = Path(scratch, "pictures"), Path(scratch, "rows")
        damaged = make_pictures(pictures, count)
        cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 1, "include_dashboard": False})
        try:
            cluster.add_node(num_cpus=1)
            os.environ["RAY_ADDRESS"] = cluster.address
            ray.init(log_to_driver=False)
            run_and_kill(pictures, output, count)
        finally:
            ray.shutdown()
            cluster.shutdown()
        check(pictures, output, damaged)


main(int(sys.argv[1]) if sys.argv[1:] else 10_000)

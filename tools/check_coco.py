"""Checks `eval` and the COCO output against pycocotools.

    python tools/check_coco.py BINARY [ANNOTATIONS.json ...]

Results are made by disturbing each file's ground truth. With no file, a seeded dataset is made up, with crowds,
tied scores, and images that have no objects or no detections.
"""

import contextlib
import io
import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools import mask as masks
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

Json = dict[str, Any]
SHAPES = Path(__file__).resolve().parent.parent / "tests/fixtures/shapes"
KINDS = {"detect": "bbox", "segment": "segm", "keypoints": "keypoints"}


def made_up(rng: random.Random) -> Json:
    images = [{"id": 7 * index + 3, "file_name": f"{index}.jpg", "width": 320, "height": 240} for index in range(60)]
    objects: list[Json] = []
    for image in images:
        for _ in range(rng.choice([0, 1, 3, 9])):
            width, height = rng.uniform(8, 170), rng.uniform(8, 150)
            x, y = rng.uniform(0, 320 - width), rng.uniform(0, 240 - height)
            crowd = rng.random() < 0.1
            seen = [0 if crowd else rng.choice([0, 1, 2, 2]) for _ in range(17)]
            points = [[x + rng.random() * width, y + rng.random() * height, v] if v else [0, 0, 0] for v in seen]
            outline = [x, y, x + width, y + height / 3, x + width, y + height, x + width / 4, y + height]
            objects.append({
                "id": len(objects) + 1, "image_id": image["id"], "category_id": rng.choice([1, 1, 5]),
                "bbox": [x, y, width, height], "area": 0.7 * width * height, "iscrowd": int(crowd),
                "segmentation": [outline], "keypoints": sum(points, []), "num_keypoints": 17 - seen.count(0),
            })  # fmt: skip
    categories = [{"id": 1, "name": "person"}, {"id": 5, "name": "thing"}, {"id": 9, "name": "absent"}]
    return {"info": {}, "images": images, "annotations": objects, "categories": categories}


def disturbed(truth: COCO, task: str, rng: random.Random) -> list[Json]:
    results = []
    images, categories = truth.getImgIds(), truth.getCatIds()
    for target in truth.dataset["annotations"]:
        for _ in range(0 if target["image_id"] in images[::9] else rng.choice([0, 1, 1, 2, 12])):
            x, y, width, height = target["bbox"]
            dx, dy = rng.gauss(0, 0.07 * width), rng.gauss(0, 0.07 * height)
            strays = task != "segment" and rng.random() < 0.1
            result = {
                "image_id": rng.choice(images) if strays else target["image_id"],
                "category_id": rng.choice(categories) if rng.random() < 0.1 else target["category_id"],
                "score": round(rng.random(), 1),
            }
            if task == "detect":
                result["bbox"] = [x + dx, y + dy, width * rng.uniform(0.9, 1.1), height]
            elif task == "segment":
                rle = masks.encode(np.asfortranarray(np.roll(truth.annToMask(target), (int(dy), int(dx)), (0, 1))))
                result["segmentation"] = {"size": rle["size"], "counts": rle["counts"].decode()}
            else:
                result["keypoints"] = [value + rng.gauss(0, 0.03 * height) for value in target["keypoints"]]
            results.append(result)
    return results


def ours(*arguments: object) -> str:
    return subprocess.run([sys.argv[1], *map(str, arguments)], check=True, stdout=subprocess.PIPE, text=True).stdout


def compare(annotations: Path, results: Path, task: str) -> float:
    """The largest difference among the standard figures."""
    truth = COCO(str(annotations))
    evaluation = COCOeval(truth, truth.loadRes(str(results)), KINDS[task])
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    figures = json.loads(ours("eval", "--annotations", annotations, "--results", results, "--task", task, "--json"))
    assert evaluation.stats[0] > 0.02, "the results are too poor to show anything"
    return float(np.abs(evaluation.stats - np.array(figures["stats"])).max())


def worst_mask_overlap(folder: Path) -> float:
    """Loads the COCO output, and compares its masks with pycocotools' filling of the fixtures' polygons."""
    scenes = sorted(SHAPES.glob("scenes/*.png"))[:16]
    # The fixtures' polygons are only exact in f32: f16 can tip a near tie between two neighbouring bins.
    flags = ["--model", "shapes", "--device", "cpu", "--precision", "f32"]
    flags += ["--greedy", "--task", "segment", "--format", "coco"]
    (folder / "output.json").write_text(ours("run", *scenes, *flags))
    output, expected = COCO(str(folder / "output.json")), json.loads((SHAPES / "expected.json").read_text())
    overlaps = []
    for image in output.dataset["images"]:
        found = [masks.encode(output.annToMask(entry)) for entry in output.imgToAnns[image["id"]]]
        for wanted in expected[image["file_name"]]["detections"]:
            if "segment" in wanted:
                filled = masks.frPyObjects([wanted["segment"]["polygon"]], image["height"], image["width"])
                overlaps.append(masks.iou(found, filled, [0]).max())
    return float(min(overlaps))


def main() -> None:
    rng, report = random.Random(0), sys.stdout
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(io.StringIO()):
        folder = Path(scratch)
        (folder / "made-up.json").write_text(json.dumps(made_up(rng)))
        for annotations in [Path(name) for name in sys.argv[2:]] or [folder / "made-up.json"]:
            truth = COCO(str(annotations))
            for task in KINDS if "keypoints" in truth.dataset["annotations"][0] else ["detect", "segment"]:
                (folder / "results.json").write_text(json.dumps(disturbed(truth, task, rng)))
                difference = compare(annotations, folder / "results.json", task)
                print(f"{annotations.name}, {task}: differs from pycocotools by {difference:.1e}", file=report)
                assert difference <= 1e-4
        overlap = worst_mask_overlap(folder)
        print(f"masks overlap pycocotools' by at least {overlap:.4f}", file=report)
        assert overlap >= 0.98


if __name__ == "__main__":
    main()

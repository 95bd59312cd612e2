"""Scores `run --track` and the `trackers` package's ByteTrack on the same detections, with motmetrics.

python tracking.py BINARY [FIRST_SEED]     needs ffmpeg, and: pip install trackers motmetrics pillow
"""

import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import motmetrics
import numpy as np
import supervision
from scenes import RATE, Box, clip
from trackers import ByteTrackTracker

CLIPS = 4
FRAMES = 300

Tracks = list[dict[int, Box]]


def byte_track(frames: list[list[dict[str, Any]]], rate: float, **settings: float) -> Tracks:
    tracker, tracks = ByteTrackTracker(frame_rate=rate, **settings), []
    for objects in frames:
        detections = supervision.Detections(
            xyxy=np.array([it["box"] for it in objects]).reshape(-1, 4),
            confidence=np.array([it["score"] for it in objects]),
            class_id=np.array([it["class_id"] for it in objects], dtype=int),
        )
        tracked = tracker.update(detections)
        tracks.append({int(n): tuple(box) for n, box in zip(tracked.tracker_id, tracked.xyxy) if n >= 0})
    return tracks


def distances(truth: list[Box], found: list[Box]) -> np.ndarray:
    """One minus the overlap, or NaN where that is under a half."""
    overlaps = supervision.box_iou_batch(np.reshape(truth, (-1, 4)), np.reshape(found, (-1, 4)))
    return np.where(overlaps >= 0.5, 1 - overlaps, np.nan)


def score(clips: list[tuple[Tracks, Tracks]]) -> str:
    tallies = []
    for truth, found in clips:
        tallies.append(motmetrics.MOTAccumulator(auto_id=True))
        for real, seen in zip(truth, found, strict=True):
            tallies[-1].update(list(real), list(seen), distances(list(real.values()), list(seen.values())))
    table = motmetrics.metrics.create().compute_many(tallies, ["idf1", "num_switches"], generate_overall=True)
    return f"{table['idf1']['OVERALL']:.3f} ({table['num_switches']['OVERALL']} switches)"


def main(binary: str, first_seed: int, folder: Path) -> None:
    print("| Speed | Flags | Ours | ByteTrack | ByteTrack with our gap and threshold |")
    for name, speed in [("slow", 0.2), ("fast", 0.6)]:
        paths = [folder / f"{name}{seed}.mp4" for seed in range(first_seed, first_seed + CLIPS)]
        truths = [clip(path, (384, 384), FRAMES, speed, random.Random(path.stem)) for path in paths]
        for flags, every in [("--conf 0.5", 1), ("--conf 0.1", 1), ("--every 5", 5)]:
            rows = []
            for path, truth in zip(paths, truths):
                command = [binary, "run", str(path), "--model", "shapes", "--track", "--json", *flags.split()]
                lines = subprocess.run(command, capture_output=True, check=True).stdout.splitlines()
                frames = [json.loads(line)["detections"] for line in lines]
                ours = [{it["track_id"]: it["box"] for it in objects if "track_id" in it} for objects in frames]
                like_ours = {"lost_track_buffer": 60, "track_activation_threshold": 0.5}
                peers = [byte_track(frames, RATE / every, **settings) for settings in ({}, like_ours)]
                rows.append([(truth[::every], found) for found in (ours, *peers)])
            print(f"| {name} | `{flags}` | {' | '.join(score(list(column)) for column in zip(*rows))} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 1, Path(scratch))

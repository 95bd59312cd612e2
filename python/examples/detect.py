"""Finds the shapes in an array, with the built-in model. It needs no files and no network."""

import numpy as np

import pix2seq_wgpu

rows, columns = np.mgrid[:240, :320]
picture = np.full((240, 320, 3), 200, np.uint8)
picture[40:120, 40:120] = (220, 30, 30)
picture[np.hypot(rows - 150, columns - 220) < 50] = (30, 60, 220)

model = pix2seq_wgpu.Model("shapes")
found = model.predict(picture, task="segment,caption")
assert found.masks is not None

print(f"{found.caption} (on {model.device})")
for label, score, box, mask in zip(found.labels, found.scores, found.boxes, found.masks):
    print(f"{label:8} {score:.2f} at {box.round()}, {mask.sum()} pixels")

"""Takes a folder of pictures to JSON Lines or Parquet, on a Ray cluster. Every node must see both folders.

python ray_folder.py /shared/photos /shared/results --gpu
pix2seq-wgpu export /shared/results/*.json --format coco > annotations.json
"""

import argparse
import os
import sys

os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")

import ray

from pix2seq_wgpu import find_pictures
from pix2seq_wgpu.ray import Predictor

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("pictures", type=os.path.abspath)
parser.add_argument("output", type=os.path.abspath, help="a new folder")
parser.add_argument("--model", default="resnet-640")
parser.add_argument("--actors", type=int, help="by default, as many as the cluster has room for")
parser.add_argument("--gpu", action="store_true", help="give each actor a GPU, rather than one CPU")
parser.add_argument("--parquet", action="store_true")
args = parser.parse_args()

paths = find_pictures(args.pictures) if os.path.isdir(args.pictures) else []
if not paths:
    sys.exit(f"{args.pictures} is not a folder with pictures in it")
if os.path.exists(args.output):
    sys.exit(f"{args.output} exists, and Ray would add to the rows in it; name a new folder")

ray.init()
actors = args.actors or int(ray.cluster_resources().get("GPU" if args.gpu else "CPU", 0))
if not actors:
    sys.exit("the cluster has nothing to run an actor on")
# A block is what Ray gives to an actor, and what it does again if that actor dies.
blocks = min(len(paths), max(4 * actors, len(paths) // 256))
rows = ray.data.from_items([{"path": path} for path in paths], override_num_blocks=blocks).map_batches(
    Predictor,
    fn_constructor_kwargs={"model": os.path.abspath(args.model) if os.path.exists(args.model) else args.model},
    batch_size=256,
    compute=ray.data.ActorPoolStrategy(size=actors),
    num_cpus=0 if args.gpu else 1,
    num_gpus=1 if args.gpu else 0,
)
# The actors may hold every CPU, and then a writer that asked for one would wait for ever.
(rows.write_parquet if args.parquet else rows.write_json)(args.output, ray_remote_args={"num_cpus": 0})

written = ray.data.read_parquet(args.output) if args.parquet else ray.data.read_json(args.output)
succeeded = sum(row["error"] is None for row in written.select_columns("error").iter_rows())
print(f"wrote {args.output}; {len(paths) - succeeded} of {len(paths)} pictures failed")
sys.exit(succeeded != len(paths))

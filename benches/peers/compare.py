"""Times pix2seq-wgpu and its peers side by side, taking turns so that drift hits all alike, and prints a table.

    python benches/peers/compare.py --device cpu --engines onnxruntime torch
    python benches/peers/compare.py --device gpu --engines cuda-graph cuda-compile --batch 32

It needs torch, safetensors and pillow, and for ONNX Runtime also onnx and onnxruntime or onnxruntime-webgpu.
"""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
FIXTURES = {"resnet-640": "resnet_640x640", "vit-b-640": "vit_b_640x640"}
OURS = "pix2seq-wgpu"
COLUMNS = ["encode_ms", "decode_ms", "total_ms"]


def command(engine: str, model: str, args: argparse.Namespace) -> list[str]:
    sizes = ["--batch", str(args.batch), "--runs", str(args.runs)]
    if engine == OURS:
        return [args.binary, "bench", "--model", model, "--device", args.device, "--json", *sizes]
    fixture = ROOT / "tests/fixtures/full-size" / FIXTURES[model]
    return [sys.executable, str(HERE / "peer.py"), str(fixture), "--engine", engine, *sizes]


def measure(arguments: list[str]) -> dict[str, float] | None:
    """None, after showing why, if the engine cannot run here."""
    result = subprocess.run(arguments, capture_output=True, text=True)
    if result.returncode != 0:
        print(" ".join(arguments), "failed:", result.stderr[-2000:], file=sys.stderr)
        return None
    figures: dict[str, float] = json.loads(result.stdout.splitlines()[-1])
    return figures


def medians(rounds: list[dict[str, float] | None]) -> dict[str, float]:
    ran = [figures for figures in rounds if figures]
    return {key: statistics.median(figures[key] for figures in ran) for key in COLUMNS if ran and key in ran[0]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--binary", default=str(ROOT / "target/release" / OURS))
    parser.add_argument("--device", required=True)
    parser.add_argument("--engines", nargs="+", required=True)
    parser.add_argument("--models", nargs="+", default=list(FIXTURES), choices=list(FIXTURES))
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--runs", type=int, default=5, help="timed runs in each turn")
    parser.add_argument("--rounds", type=int, default=3, help="turns for each engine")
    args = parser.parse_args()

    print("| Model | Batch | Engine | Encode ms | Decode ms | Total ms | Its time over ours |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    complete = True
    for model in args.models:
        engines = [OURS, *args.engines]
        rounds = [[measure(command(engine, model, args)) for engine in engines] for _ in range(args.rounds)]
        results = {engine: medians([turns[index] for turns in rounds]) for index, engine in enumerate(engines)}
        for engine, figures in results.items():
            key = "total_ms" if "total_ms" in figures else "encode_ms"
            ratio = f"{figures[key] / results[OURS][key]:.2f}" if figures and results[OURS] else "did not run"
            times = [f"{figures[column]:.1f}" if column in figures else "" for column in COLUMNS]
            print("|", " | ".join([model, str(args.batch), engine, *times, ratio]), "|", flush=True)
            complete &= bool(figures)
    sys.exit(0 if complete else 1)


if __name__ == "__main__":
    main()

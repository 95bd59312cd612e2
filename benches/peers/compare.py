"""Times pix2seq-wgpu and its peers side by side, taking turns so that drift hits all alike, and prints a table.

    python benches/peers/compare.py --device cpu --engines onnxruntime torch
    python benches/peers/compare.py --device gpu --engines cuda-graph cuda-compile --batch 32

Generated weights settle more tokens a pass than trained ones. Where they beat the trained shapes model at the same
window, our decoding time is scaled up to that model's pace. Our time at window 1 is shown too.

It needs torch, safetensors and pillow, and for ONNX Runtime also onnx and onnxruntime or onnxruntime-webgpu.
"""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
FIXTURES = {"resnet-640": "resnet_640x640", "vit-b-640": "vit_b_640x640"}
OURS = "pix2seq-wgpu"
OURS_SINGLY = f"{OURS}, window 1"
COLUMNS = ["encode_ms", "decode_ms", "total_ms"]

Figures = dict[str, Any]


def command(engine: str, model: str, args: argparse.Namespace) -> list[str]:
    sizes = ["--batch", str(args.batch), "--runs", str(args.runs)]
    if engine in (OURS, OURS_SINGLY):
        settings = ["--device", args.device, "--precision", args.precision]
        window = ["--window", "1"] if engine == OURS_SINGLY else []
        return [args.binary, "bench", "--model", model, "--json", *settings, *sizes, *window]
    fixture = ROOT / "tests/fixtures/full-size" / FIXTURES[model]
    return [sys.executable, str(HERE / "peer.py"), str(fixture), "--engine", engine, *sizes]


def measure(arguments: list[str]) -> Figures | None:
    """None, after showing why, if the engine cannot run here."""
    result = subprocess.run(arguments, capture_output=True, text=True)
    if result.returncode != 0:
        print(" ".join(arguments), "failed:", result.stderr[-2000:], file=sys.stderr)
        return None
    figures: Figures = json.loads(result.stdout.splitlines()[-1])
    return figures


def medians(rounds: list[Figures | None]) -> Figures:
    ran = [figures for figures in rounds if figures]
    if not ran:
        return {}
    return ran[0] | {key: statistics.median(figures[key] for figures in ran) for key in COLUMNS if key in ran[0]}


def trained_pace(binary: str, window: int) -> float:
    """Tokens a pass of the shapes model, over its scenes."""
    flags = ["--model", "shapes", "--device", "cpu", "--json", "--tokens", "--window", str(window)]
    arguments = [binary, "run", str(ROOT / "tests/fixtures/shapes/scenes"), *flags]
    output = subprocess.run(arguments, capture_output=True, text=True, check=True).stdout
    lines = [json.loads(line) for line in output.splitlines()]
    return float(sum(len(line["tokens"]) for line in lines) / sum(line["passes"] for line in lines))


def at_trained_pace(figures: Figures, binary: str) -> Figures:
    if not figures:
        return figures
    pace = min(figures["tokens_per_pass"], trained_pace(binary, figures["window"]))
    added_ms = figures["decode_ms"] * (figures["tokens_per_pass"] / pace - 1)
    name = f"{OURS}, window {figures['window']} at {pace:.2f} tokens a pass"
    return figures | {"name": name} | {key: figures[key] + added_ms for key in ("decode_ms", "total_ms")}


def ratio(figures: Figures, ours: Figures) -> str:
    key = "total_ms" if "total_ms" in figures else "encode_ms"
    return f"{figures[key] / ours[key]:.2f}" if figures and ours else "did not run"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--binary", default=str(ROOT / "target/release" / OURS))
    parser.add_argument("--device", required=True)
    parser.add_argument("--precision", default="auto", help="ours")
    parser.add_argument("--engines", nargs="+", required=True)
    parser.add_argument("--models", nargs="+", default=list(FIXTURES), choices=list(FIXTURES))
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--runs", type=int, default=5, help="timed runs in each turn")
    parser.add_argument("--rounds", type=int, default=3, help="turns for each engine")
    args = parser.parse_args()

    print("| Model | Batch | Engine | Stores | Encode ms | Decode ms | Total ms | Over ours | Over ours at window 1 |")
    print("| --- " * 9 + "|")
    complete = True
    for model in args.models:
        engines = [OURS, OURS_SINGLY, *args.engines]
        rounds = [[measure(command(engine, model, args)) for engine in engines] for _ in range(args.rounds)]
        results = {engine: medians([turns[index] for turns in rounds]) for index, engine in enumerate(engines)}
        results[OURS] = at_trained_pace(results[OURS], args.binary)
        for engine, figures in results.items():
            names = [model, str(args.batch), figures.get("name", engine), figures.get("precision", "")]
            times = [f"{figures[column]:.1f}" if column in figures else "" for column in COLUMNS]
            ratios = [ratio(figures, results[ours]) if engine in args.engines else "" for ours in (OURS, OURS_SINGLY)]
            print("|", " | ".join([*names, *times, *ratios]), "|", flush=True)
            complete &= bool(figures)
    sys.exit(0 if complete else 1)


if __name__ == "__main__":
    main()

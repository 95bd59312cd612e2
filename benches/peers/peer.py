"""The baselines to beat: Pix2Seq as a careful engineer would deploy it on PyTorch or ONNX Runtime.

Batch norms are folded, attention is fused, keys and values are cached, and sampling stays on the
device. Each run first checks itself against the fixture, then prints one line of JSON: median
times from a preprocessed image to 500 sampled tokens.

    python benches/peers/peer.py tests/fixtures/full-size/resnet_640x640 --engine torch [--batch 32]

Engines: torch, onnxruntime (CPU, f32); cuda-eager, cuda-graph, cuda-compile (f16);
onnxruntime-webgpu (f16, the encoder alone, with no CPU fallback).
"""

import argparse
import json
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import standin
import torch
import torch.nn.functional as F
from PIL import Image
from safetensors.numpy import load_file
from torch import Tensor

STEPS, TOP_P, PROMPT = 500, 0.4, 10
ENGINES = ["torch", "onnxruntime", "onnxruntime-webgpu", "cuda-eager", "cuda-graph", "cuda-compile"]


def position_codes(side: int, dim: int) -> Tensor:
    coords = torch.arange(side) / (side - 1) * 6.2831852
    angles = coords[:, None] * 10000 ** (-torch.arange(0, dim // 2, 2) / (dim // 2))
    code = torch.cat([angles.sin(), angles.cos()], -1)
    return torch.cat([code[:, None].expand(-1, side, -1), code[None].expand(side, -1, -1)], -1).flatten(0, 1)


def fold_weights(w: dict[str, Tensor]) -> dict[str, Tensor]:
    """Folds batch norms, fuses Q, K and V, and puts kernels in PyTorch's layout."""
    for key in [k for k in w if k.endswith("/kernel")]:
        name, kernel = key.removesuffix("/kernel"), w[key]
        if name.endswith("/conv2d"):
            parent, index, _ = name.rsplit("/", 2)
            bn = f"{parent}/{int(index) + (2 if 'initial' in parent else 1)}/bn"
            gain = w[f"{bn}/gamma"] / (w[f"{bn}/moving_variance"] + 1e-5).sqrt()
            kernel, w[f"{name}/bias"] = kernel * gain, w[f"{bn}/beta"] - w[f"{bn}/moving_mean"] * gain
        if kernel.ndim == 4:
            w[key] = kernel.permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)
        else:
            w[f"{name}/bias"] = w[f"{name}/bias"].flatten()
            w[key] = kernel.reshape(-1, len(w[f"{name}/bias"])).T.contiguous()
    for name in [k.removesuffix("/_query_dense/bias") for k in w if k.endswith("/_query_dense/bias")]:
        for leaf in ("kernel", "bias"):
            q, k, v = (w[f"{name}/_{part}_dense/{leaf}"] for part in ("query", "key", "value"))
            w[f"{name}/fused/{leaf}"] = torch.cat([k, v] if "cross" in name else [q, k, v])
    return w


class Model:
    def __init__(self, folder: Path, device: str, dtype: torch.dtype) -> None:
        self.c = c = json.loads((folder / "config.json").read_text())["model"]
        w = fold_weights({k.removeprefix("model/"): torch.from_numpy(v) for k, v in standin.load(folder).items()})
        size, variant = c["image_size"], c["resnet_variant"]
        side = size // 16 if variant == "c1" else -(-size // (16 if variant == "c4" else 32))
        w["encoder/codes"], w["codes"] = position_codes(side, c["dim_att"]), position_codes(side, c["dim_att_dec"])
        self.w = {k: v.to(device, dtype) for k, v in w.items()}
        self.layers = [f"decoder/decoder/dec_layers/{i}" for i in range(c["num_decoder_layers"])]

    def dense(self, name: str, x: Tensor) -> Tensor:
        return F.linear(x, self.w[f"{name}/kernel"], self.w[f"{name}/bias"])

    def norm(self, name: str, x: Tensor) -> Tensor:
        gamma = self.w[f"{name}/gamma"]
        return F.layer_norm(x, gamma.shape, gamma, self.w[f"{name}/beta"], 1e-6)

    def conv(self, name: str, x: Tensor, stride: int = 1) -> Tensor:
        kernel = self.w[f"{name}/kernel"]
        pad = kernel.shape[-1] // 2 if kernel.shape[-1] % 2 else 0
        return F.conv2d(x, kernel, self.w[f"{name}/bias"], stride, pad)

    def mlp(self, name: str, x: Tensor) -> Tensor:
        hidden = F.gelu(self.dense(f"{name}/mlp_layers/0/dense1", self.norm(f"{name}/layernorms/0", x)))
        return x + self.dense(f"{name}/mlp_layers/0/dense2", hidden)

    def heads(self, name: str, x: Tensor, parts: int, heads: int) -> tuple[Tensor, ...]:
        return self.dense(name, x).unflatten(-1, (parts, heads, -1)).permute(2, 0, 3, 1, 4).unbind()

    def attend(self, name: str, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None) -> Tensor:
        # A plain number, or the ONNX export works out the scale from the tensor's shape at run time.
        mixed = F.scaled_dot_product_attention(q, k, v, mask, scale=int(q.shape[-1]) ** -0.5)
        return self.dense(f"{name}/_output_dense", mixed.transpose(1, 2).flatten(2))

    def resnet(self, x: Tensor) -> Tensor:
        x = self.conv("encoder/resnet/initial_conv_relu_max_pool/0/conv2d", x, 2).relu()
        x = F.max_pool2d(x, 3, 2, x.shape[-1] % 2, ceil_mode=True)
        for group, blocks in enumerate([3, 4, 6] if self.c["resnet_variant"] == "c4" else [3, 4, 6, 3]):
            for block in range(blocks):
                name = f"encoder/resnet/block_groups/{group}/layers/{block}"
                stride = 2 if group and not block else 1
                y = self.conv(f"{name}/conv_relu_dropblock_layers/0/conv2d", x).relu()
                y = self.conv(f"{name}/conv_relu_dropblock_layers/3/conv2d", y, stride).relu()
                y = self.conv(f"{name}/conv_relu_dropblock_layers/6/conv2d", y)
                x = (y + (x if block else self.conv(f"{name}/projection_layers/0/conv2d", x, stride))).relu()
        return self.dense("encoder/stem_projection", x.flatten(2).transpose(1, 2))

    def encode(self, image: Tensor) -> list[Tensor]:
        """Returns each decoder layer's cross-attention keys and values, interleaved."""
        vit = self.c["resnet_variant"] == "c1"
        x = self.conv("encoder/stem_conv", image, 16).flatten(2).transpose(1, 2) if vit else self.resnet(image)
        x = self.norm("encoder/stem_ln", x) + self.w["encoder/codes"]
        for i in range(self.c["num_encoder_layers"]):
            name = f"encoder/transformer_encoder/enc_layers/{i}"
            qkv = self.heads(f"{name}/mha/fused", self.norm(f"{name}/mha_ln", x), 3, self.c["num_heads"])
            x = self.mlp(f"{name}/mlp", x + self.attend(f"{name}/mha", *qkv))
        x = self.norm("proj_ln", self.dense("proj", self.norm("encoder/output_ln", x))) + self.w["codes"]
        x = self.mlp("proj_mlp", x)
        heads = self.c["num_heads_dec"]
        return [t.contiguous() for name in self.layers for t in self.heads(f"{name}/cross_mha/fused", x, 2, heads)]

    def step(self, token: Tensor, position: Tensor, memory: list[Tensor], remember: Callable) -> Tensor:
        """`remember(layer, k, v)` adds to the cache and returns the keys, values and mask to attend to."""
        table, heads = self.w["decoder/ar_decoder.Stoken_embedding"], self.c["num_heads_dec"]
        x = table[token] + self.w["decoder/ar_decoder.Sseq_pos_embedding"][position]
        for i, name in enumerate(self.layers):
            q, k, v = self.heads(f"{name}/self_mha/fused", self.norm(f"{name}/self_ln", x), 3, heads)
            x = x + self.attend(f"{name}/self_mha", q, *remember(i, k, v))
            (q,) = self.heads(f"{name}/cross_mha/_query_dense", self.norm(f"{name}/cross_ln", x), 1, heads)
            x = self.mlp(f"{name}/mlp", x + self.attend(f"{name}/cross_mha", q, *memory[2 * i : 2 * i + 2]))
        return F.linear(self.norm("decoder/output_ln", x), table, self.w["decoder/ar_decoder.Soutp_bias"])[:, 0]


def sample(logits: Tensor) -> Tensor:
    probs, order = logits.float().softmax(-1).sort(descending=True)
    keep = (probs.cumsum(-1) <= TOP_P) | (probs == probs[:, :1])
    return order.gather(-1, (probs * keep / torch.empty_like(probs).exponential_()).argmax(-1, keepdim=True))


def replayable(run: Callable) -> Callable:
    """Captures `run` as a CUDA graph."""
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            run()
    torch.cuda.current_stream().wait_stream(stream)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        run()
    return graph.replay


class TorchEngine:
    def __init__(self, model: Model, image: Tensor, engine: str) -> None:
        batch, heads = len(image), model.c["num_heads_dec"]
        memory = model.encode(image)
        cache = [image.new_zeros(batch, heads, 512, model.c["dim_att_dec"] // heads) for _ in memory]
        self.position = image.new_zeros(1, dtype=torch.long)
        self.token = self.position.new_zeros(batch, 1)
        self.logits = image.new_zeros(batch, model.c["vocab_size"])
        captured = engine in ("cuda-graph", "cuda-compile")
        mask = image.new_zeros(1, 512)

        def remember(layer: int, k: Tensor, v: Tensor) -> tuple:
            keys, values = cache[2 * layer : 2 * layer + 2]
            keys.index_copy_(2, self.position, k)
            values.index_copy_(2, self.position, v)
            if image.is_cuda:
                return keys, values, mask
            return keys[:, :, : int(self.position) + 1], values[:, :, : int(self.position) + 1], None

        def encode() -> None:
            for old, new in zip(memory, model.encode(image)):
                old.copy_(new)
            mask.fill_(-torch.inf)
            self.position.zero_()
            self.token.fill_(PROMPT)

        def step() -> None:
            mask.index_fill_(1, self.position, 0)
            self.logits.copy_(model.step(self.token, self.position, memory, remember))
            self.token.copy_(sample(self.logits))
            self.position.add_(1)

        # A captured graph does not own its tensors: these closures keep them alive.
        self.runs = runs = [encode, step]
        if engine == "cuda-compile":
            runs = [torch.compile(f, options={"max_autotune": True, "coordinate_descent_tuning": True}) for f in runs]
        self.encode, self.step = [replayable(f) if captured else f for f in runs]


def export(function: Callable, inputs: tuple, dynamic: dict, provider: str, options: Any = None) -> Any:
    """An ONNX Runtime session for `function`, whose inputs are named in0, in1, ..."""
    import onnxruntime

    module, names = torch.nn.Module(), [f"in{i}" for i in range(len(inputs))]
    module.forward = function
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/model.onnx"
        torch.onnx.export(module, inputs, path, input_names=names, dynamic_axes=dynamic, dynamo=False)
        return onnxruntime.InferenceSession(path, options, providers=[provider])


def on_cpu(function: Callable, inputs: tuple, dynamic: dict) -> Callable:
    session = export(function, inputs, dynamic, "CPUExecutionProvider")
    return lambda *arrays: session.run(None, {f"in{i}": array for i, array in enumerate(arrays)})


class OnnxEngine:
    def __init__(self, model: Model, image: Tensor) -> None:
        self.image, memory = image.contiguous().numpy(), model.encode(image)
        self.empty = [m[:, :, :0].contiguous().numpy() for m in memory]
        count = len(memory)

        def step(token: Tensor, position: Tensor, *state: Tensor) -> list[Tensor]:
            present = []

            def remember(layer: int, k: Tensor, v: Tensor) -> tuple:
                past = state[count + 2 * layer :]
                present.extend([torch.cat([past[0], k], 2), torch.cat([past[1], v], 2)])
                return *present[-2:], None

            return [model.step(token, position, list(state[:count]), remember), *present]

        start = (torch.full((len(image), 1), PROMPT), torch.zeros(1, dtype=torch.long))
        growing = {f"in{2 + count + i}": {2: "past"} for i in range(count)}
        self.encoder = on_cpu(model.encode, (image,), {})
        self.decoder = on_cpu(step, (*start, *memory, *[m[:, :, :3] for m in memory]), growing)

    def encode(self) -> None:
        self.memory, self.past = self.encoder(self.image), self.empty
        self.token = torch.full((len(self.image), 1), PROMPT)

    def step(self) -> None:
        position = np.array([self.past[0].shape[2]])
        logits, *self.past = self.decoder(self.token.numpy(), position, *self.memory, *self.past)
        self.logits = torch.from_numpy(logits)
        self.token = sample(self.logits)


class WebGpuEncoder:
    """The results stay on the GPU. The picture is copied there when it is bound, before any timing."""

    def __init__(self, model: Model, half: Model, image: Tensor) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")

        def encode(pixels: Tensor) -> list[Tensor]:
            memory = half.encode(pixels)
            # Reading this one value back is what waits for the GPU.
            return [*memory, memory[-1][:1, :1, :1, :1]]

        pixels = image.contiguous().half()
        self.session = export(encode, (pixels,), {}, "WebGpuExecutionProvider", options)
        got = self.session.run(None, {"in0": pixels.numpy()})[-2].astype(np.float32)
        want = model.encode(image)[-1].numpy()
        self.error = float(np.linalg.norm(got - want) / np.linalg.norm(want))

        self.binding = self.session.io_binding()
        self.binding.bind_cpu_input("in0", pixels.numpy())
        *memory, last = self.session.get_outputs()
        for output in memory:
            self.binding.bind_output(output.name, "webgpu")
        self.binding.bind_output(last.name, "cpu")

    def encode(self) -> None:
        self.session.run_with_iobinding(self.binding)


def preprocess(path: Path, size: int) -> Tensor:
    pixels = torch.from_numpy(np.array(Image.open(path).convert("RGB"))).permute(2, 0, 1)[None] / 255
    height, width = (round(n * size / max(pixels.shape[2:])) for n in pixels.shape[2:])
    resized = F.interpolate(pixels, (height, width), mode="bilinear", antialias=True)
    return F.pad(resized, (0, size - width, 0, size - height), value=0.3)


def logit_error(engine: TorchEngine | OnnxEngine, expected: dict[str, np.ndarray]) -> float:
    engine.encode()
    rows = []
    for token in expected["tokens"]:
        engine.token.fill_(int(token))
        engine.step()
        rows.append(engine.logits[0].float().cpu().numpy().copy())
    want = expected["logits"]
    return float(np.linalg.norm(np.stack(rows)[expected["positions"]] - want) / np.linalg.norm(want))


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fixture", type=Path)
    parser.add_argument("--engine", default="torch", choices=ENGINES)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--runs", type=int, default=5)
    args = parser.parse_args()
    cuda = args.engine.startswith("cuda")
    device, dtype = ("cuda", torch.float16) if cuda else ("cpu", torch.float32)
    torch.backends.cudnn.benchmark = True
    if args.engine == "onnxruntime":
        torch.set_num_threads(1)  # PyTorch only samples here, and its idle threads would spin.

    model = Model(args.fixture, device, dtype)
    image = preprocess(args.fixture.parent / "photo.png", model.c["image_size"]).repeat(args.batch, 1, 1, 1)
    image = image.to(device, dtype).contiguous(memory_format=torch.channels_last)

    def timed(run: Callable, times: int) -> float:
        start = time.perf_counter()
        for _ in range(times):
            run()
        if cuda:
            torch.cuda.synchronize()
        return (time.perf_counter() - start) * 1e3

    figures = {"model": args.fixture.name, "engine": args.engine, "batch": args.batch}
    figures["precision"] = "f32" if args.engine in ("torch", "onnxruntime") else "f16"
    if args.engine == "onnxruntime-webgpu":
        encoder = WebGpuEncoder(model, Model(args.fixture, "cpu", torch.float16), image)
        assert encoder.error < 2e-2, f"the memory differs from PyTorch's by {encoder.error}"
        encoder.encode()
        encode_ms = round(statistics.median(timed(encoder.encode, 1) for _ in range(args.runs)), 2)
        print(json.dumps(figures | {"memory_error": encoder.error, "encode_ms": encode_ms}))
        return

    engine = OnnxEngine(model, image) if args.engine == "onnxruntime" else TorchEngine(model, image, args.engine)
    error = logit_error(engine, load_file(args.fixture / "expected.safetensors"))
    assert error < (2e-2 if cuda else 1e-4), f"logits differ from the fixture by {error}"

    runs = [(timed(engine.encode, 1), timed(engine.step, STEPS)) for _ in range(args.runs)]
    encode_ms, decode_ms = (round(statistics.median(column), 2) for column in zip(*runs))
    times = {"encode_ms": encode_ms, "decode_ms": decode_ms, "total_ms": round(encode_ms + decode_ms, 2)}
    print(json.dumps(figures | {"logit_error": error} | times))


if __name__ == "__main__":
    main()

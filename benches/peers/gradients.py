"""Writes tests/fixtures/gradients: PyTorch's gradients and AdamW steps for the shapes model and the small fixtures.

    python benches/peers/gradients.py PIX2SEQ_WGPU_BINARY FOLDER [--whole]

The model is written here from the checkpoint's own tensors, in f64, and is first checked against the logits of Google's
code. The binary only unpacks the checkpoints. Whole gradients would take 5 MB, so each is folded into 61 signed sums,
which keeps relative errors about as they were. `--whole` keeps every value.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from safetensors.numpy import load_file, save_file
from torch import Tensor

FIXTURES = Path(__file__).resolve().parents[2] / "tests/fixtures"
MODELS = {
    "shapes": "shapes/checkpoint",
    "resnet-2022": "small/resnet-2022",
    "vit-options-2023": "small/vit-options-2023",
}
SUMS, LENGTH, RATE, STEPS = 61, 40, 1e-3, 4


def axis_codes(cells: int, width: int) -> Tensor:
    angles = torch.linspace(0, 2 * torch.pi, cells)[:, None] * 10000 ** (-torch.arange(0, width, 2) / width)
    return torch.cat([angles.sin(), angles.cos()], -1)


class Model:
    def __init__(self, config: dict[str, Any], weights: dict[str, Tensor]) -> None:
        self.c, self.w = config, weights

    def dense(self, name: str, x: Tensor) -> Tensor:
        return x @ self.w[f"{name}/kernel"].reshape(x.shape[-1], -1) + self.w[f"{name}/bias"].flatten()

    def norm(self, name: str, x: Tensor) -> Tensor:
        return F.layer_norm(x, x.shape[-1:], self.w[f"{name}/gamma"], self.w[f"{name}/beta"], 1e-6)

    def mlp(self, name: str, x: Tensor) -> Tensor:
        hidden = F.gelu(self.dense(f"{name}/mlp_layers/0/dense1", self.norm(f"{name}/layernorms/0", x)))
        return x + self.dense(f"{name}/mlp_layers/0/dense2", hidden)

    def attention(self, name: str, x: Tensor, memory: Tensor, causal: bool = False) -> Tensor:
        heads = self.w[f"{name}/_query_dense/bias"].shape
        q, k, v = (
            self.dense(f"{name}/_{part}_dense", source).unflatten(-1, heads).transpose(1, 2)
            for part, source in [("query", x), ("key", memory), ("value", memory)]
        )
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=causal)
        return self.dense(f"{name}/_output_dense", mixed.transpose(1, 2).flatten(2))

    def positions(self, owner: str, grid: tuple[int, ...], width: int) -> Tensor:
        if self.c["pos_encoding"] == "learned":
            return self.w[f"{owner}.Svis_pos_embedding"]
        rows, columns = (axis_codes(cells, width // 2) for cells in grid)
        return torch.cat([rows.repeat_interleave(grid[1], 0), columns.repeat(grid[0], 1)], -1)

    def memory(self, x: Tensor) -> Tensor:
        """`x` is pictures or, for a ResNet, the output of its frozen convolutions."""
        if self.c["resnet_variant"] == "c1":
            kernel, bias = self.w["encoder/stem_conv/kernel"].permute(3, 2, 0, 1), self.w["encoder/stem_conv/bias"]
            x = F.conv2d(x.permute(0, 3, 1, 2), kernel, bias, self.c["patch_size"]).permute(0, 2, 3, 1)
        else:
            x = self.dense("encoder/stem_projection", x)
        grid, lead = tuple(x.shape[1:3]), int(self.c["use_cls_token"])
        x = self.norm("encoder/stem_ln", x.flatten(1, 2)) + self.positions("encoder/vit", grid, x.shape[-1])
        if lead:
            x = torch.cat([self.w["encoder/vit.Scls_token_embedding"].expand(len(x), 1, -1), x], 1)
        for layer in range(self.c["num_encoder_layers"]):
            name = f"encoder/transformer_encoder/enc_layers/{layer}"
            y = self.norm(f"{name}/mha_ln", x)
            x = self.mlp(f"{name}/mlp", x + self.attention(f"{name}/mha", y, y))
        x = self.norm("proj_ln", self.dense("proj", self.norm("encoder/output_ln", x)))
        x = x + F.pad(self.positions("proj", grid, x.shape[-1]), (0, 0, lead, 0))
        return self.mlp("proj_mlp", x) if self.c["dec_proj_mode"] == "mlp" else x

    def logits(self, x: Tensor, tokens: Tensor) -> Tensor:
        sides = ["", ""] if self.c["shared_decoder_embedding"] else ["inp_", "outp_"]
        table, out_table = (self.w[f"decoder/ar_decoder.S{side}token_embedding"] for side in sides)
        codes = axis_codes(self.c["max_seq_len"], table.shape[1])
        memory = self.memory(x)
        x = table[tokens] + self.w.get("decoder/ar_decoder.Sseq_pos_embedding", codes)[: tokens.shape[1]]
        for layer in range(self.c["num_decoder_layers"]):
            name = f"decoder/decoder/dec_layers/{layer}"
            y = self.norm(f"{name}/self_ln", x)
            x = x + self.attention(f"{name}/self_mha", y, y, causal=True)
            x = x + self.attention(f"{name}/cross_mha", self.norm(f"{name}/cross_ln", x), memory)
            x = self.mlp(f"{name}/mlp", x)
        return F.linear(self.norm("decoder/output_ln", x), out_table, self.w.get("decoder/ar_decoder.Soutp_bias"))


def folded(gradient: np.ndarray) -> np.ndarray:
    """Value i is added to sum i mod 61, with a sign from a hash of i. `src/train/tests/gradients.rs` does the same."""
    places = np.arange(gradient.size, dtype=np.uint32)
    mixed = places * np.uint32(0x9E3779B9)
    signs = np.where((mixed ^ mixed >> 16) * np.uint32(0x85EBCA6B) >> 31, -1, 1)
    return np.bincount(places % SUMS, signs * gradient)


def inputs(name: str, model: Model) -> Tensor:
    """Three items for the batch. It checks the model against Google's answers on the way."""
    if name == "shapes":
        scenes = [np.asarray(Image.open(FIXTURES / f"shapes/scenes/{i:02}.png").convert("RGB")) for i in (4, 8, 12)]
        assert all(scene.shape == (128, 128, 3) for scene in scenes)
        x = torch.tensor(np.stack(scenes)) / 255
        greedy = json.loads((FIXTURES / "shapes/expected.json").read_text())["04.png"]["tokens"]
        assert model.logits(x[:1], torch.tensor([[10, *greedy[:-1]]])).argmax(-1)[0].tolist() == greedy
        return x
    expected = load_file(FIXTURES / MODELS[name] / "expected.safetensors")
    x = torch.tensor(expected.get("backbone", expected["input"])).double()[None]
    logits = model.logits(x, torch.tensor(expected["tokens"]).long()[None])[0].detach().numpy()
    assert np.linalg.norm(logits - expected["logits"]) < 1e-5 * np.linalg.norm(logits)
    return x.expand(3, -1, -1, -1)


def answers(name: str, converted: Path, whole: bool) -> dict[str, np.ndarray]:
    config = json.loads((FIXTURES / MODELS[name] / "config.json").read_text())["model"]
    trained = {key: value for key, value in load_file(converted).items() if "/resnet/" not in key}
    trained.pop("tokenizer.model", None)
    model = Model(config, {key: torch.tensor(value).double().requires_grad_() for key, value in trained.items()})
    x, rng = inputs(name, model), np.random.default_rng(0)
    tokens, targets = torch.tensor(rng.integers(config["vocab_size"], size=(2, len(x), LENGTH)))
    weights = torch.tensor(rng.choice([0, 0.125, 1, 1], tokens.shape))

    optimizer = torch.optim.AdamW(model.w.values(), RATE, betas=(0.9, 0.95), eps=1e-8, weight_decay=0.05)
    found, losses = {"sequences": torch.stack([tokens, targets, weights], -1).numpy()}, []
    for step in range(STEPS):
        optimizer.zero_grad()
        each = F.cross_entropy(model.logits(x, tokens).transpose(1, 2), targets, reduction="none")
        loss = (each * weights).sum() / weights.sum()
        loss.backward()
        for key, value in model.w.items() if step == 0 else []:
            gradient = value.grad.numpy().flatten()
            found[key] = gradient if whole or gradient.size <= SUMS else folded(gradient)
        losses.append(loss.item())
        optimizer.step()
    return {key: np.asarray(value, np.float32) for key, value in (found | {"losses": losses}).items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--whole", action="store_true")
    args = parser.parse_args()
    torch.set_default_dtype(torch.float64)
    args.folder.mkdir(parents=True, exist_ok=True)
    for name, checkpoint in MODELS.items():
        with tempfile.TemporaryDirectory() as scratch:
            converted = Path(scratch, "model.safetensors")
            subprocess.run([args.binary, "convert", FIXTURES / checkpoint, "-o", converted], check=True)
            save_file(answers(name, converted, args.whole), args.folder / f"{name}.safetensors")


if __name__ == "__main__":
    main()

"""Writes tests/fixtures/attention.safetensors: the decoder's cross-attention, averaged over layers and heads.

    python benches/peers/attention.py PIX2SEQ_WGPU_BINARY

The decoder here is first checked against Google's code: its tokens for the shapes model, and its logits for the small
fixtures, which also start from that code's memory. The binary only unpacks the checkpoints.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import peer
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import Tensor

FIXTURES = Path(__file__).resolve().parents[2] / "tests/fixtures"
TABLES = "decoder/ar_decoder.S"


class Model(peer.Model):
    def __init__(self, checkpoint: Path) -> None:
        self.c = json.loads((checkpoint / "config.json").read_text())["model"]
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run([sys.argv[1], "convert", checkpoint, "-o", f"{folder}/model.safetensors"], check=True)
            self.w = peer.fold_weights(load_file(f"{folder}/model.safetensors"))
        self.layers = [f"decoder/decoder/dec_layers/{i}" for i in range(self.c["num_decoder_layers"])]

    def keys_and_values(self, memory: Tensor) -> list[Tensor]:
        heads = self.c["num_heads_dec"]
        return [part for name in self.layers for part in self.heads(f"{name}/cross_mha/fused", memory[None], 2, heads)]

    def maps(self, memory: list[Tensor], tokens: Tensor) -> tuple[Tensor, Tensor]:
        """`tokens` starts with the prompt. Returns the weights and the logits for each token after it."""
        sides = ["", ""] if self.c["shared_decoder_embedding"] else ["inp_", "outp_"]
        table, out_table = (self.w[f"{TABLES}{side}token_embedding"] for side in sides)
        width, heads, count = table.shape[1], self.c["num_heads_dec"], len(tokens) - 1
        turns = torch.linspace(0, 2 * torch.pi, self.c["max_seq_len"])
        angles = turns[:, None] * 10000 ** (-torch.arange(0, width, 2) / width)
        positions = self.w.get(f"{TABLES}seq_pos_embedding", torch.cat([angles.sin(), angles.cos()], -1))
        x, causal, weights = (table[tokens[:-1]] + positions[:count])[None], torch.ones(count, count).tril() > 0, []
        for i, name in enumerate(self.layers):
            q, k, v = self.heads(f"{name}/self_mha/fused", self.norm(f"{name}/self_ln", x), 3, heads)
            x = x + self.attend(f"{name}/self_mha", q, k, v, causal)
            (q,) = self.heads(f"{name}/cross_mha/_query_dense", self.norm(f"{name}/cross_ln", x), 1, heads)
            keys, values = memory[2 * i : 2 * i + 2]
            weights.append((q @ keys.mT / (width // heads) ** 0.5).softmax(-1))
            x = self.mlp(f"{name}/mlp", x + self.attend(f"{name}/cross_mha", q, keys, values))
        logits = F.linear(self.norm("decoder/output_ln", x[0]), out_table, self.w.get(f"{TABLES}outp_bias"))
        return torch.cat(weights).mean((0, 1))[:, int(self.c["use_cls_token"]) :].contiguous(), logits


def main() -> None:
    answers = {}
    model = Model(FIXTURES / "shapes/checkpoint")
    side = model.c["image_size"][0]
    for name, width in [("encoder/codes", "dim_att"), ("codes", "dim_att_dec")]:
        model.w[name] = peer.position_codes(side // 16, model.c[width])
    for scene in ["03.png", "10.png"]:
        tokens = torch.tensor(json.loads((FIXTURES / "shapes/expected.json").read_text())[scene]["tokens"])
        memory = model.encode(peer.preprocess(FIXTURES / "shapes/scenes" / scene, side))
        answers[scene], logits = model.maps(memory, torch.cat([torch.tensor([peer.PROMPT]), tokens]))
        assert torch.equal(logits.argmax(-1), tokens), scene
        answers[f"{scene} tokens"] = tokens.int()

    for name in ["resnet-2022", "vit-options-2023"]:
        model, google = Model(FIXTURES / "small" / name), load_file(FIXTURES / "small" / name / "expected.safetensors")
        answers[name], logits = model.maps(model.keys_and_values(google["memory"]), google["tokens"].long())
        assert torch.allclose(logits, google["logits"][:-1], atol=1e-4), name
        answers[f"{name} tokens"] = google["tokens"][1:].int()
    save_file(answers, FIXTURES / "attention.safetensors")


if __name__ == "__main__":
    main()

"""Raw prompts, for tasks of your own."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import _native


class Sequence(NamedTuple):
    """A prompt, the tokens that followed it, and their probabilities before temperature, top-k and top-p."""

    prompt: NDArray[np.int64]
    tokens: NDArray[np.int64]
    probabilities: NDArray[np.float32]

    @classmethod
    def of(cls, prompt: list[int], tokens: list[int], probabilities: list[float]) -> Sequence:
        """Makes one from lists."""
        return cls(np.array(prompt, np.int64), np.array(tokens, np.int64), np.array(probabilities, np.float32))


class Encoded:
    """A picture that has been through the encoder, ready for any number of prompts. `Model.encode` makes one."""

    def __init__(self, native: _native.Encoded) -> None:
        self._native = native

    def generate(
        self,
        prompts: Iterable[Iterable[int]],
        tokens: int,
        *,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int = 0,
        stop_tokens: Iterable[int] = (),
    ) -> list[Sequence]:
        """Continues each prompt by up to `tokens` tokens, or until one of `stop_tokens`, which is kept.

        The prompts are decoded together. Decoding is greedy unless `temperature`, `top_k` or `top_p` is given.

        >>> [found] = model.encode(picture).generate([[10]], 5)  # Token 10 asks for objects.
        """
        try:
            lists = [list(prompt) for prompt in prompts]
        except TypeError:
            raise TypeError("`prompts` is a list of prompts, each a list of tokens, as in [[10]]") from None
        if temperature is None:
            temperature = 0.0 if top_k is None and top_p is None else 1.0
        sampling = (temperature, top_k or 0, 1.0 if top_p is None else top_p)
        generated = self._native.generate(lists, tokens, sampling, seed, list(stop_tokens))
        return [Sequence.of(prompt, *new) for prompt, new in zip(lists, generated)]

    def point_to_tokens(self, x: float, y: float) -> tuple[int, int]:
        """The `y x` pair of tokens for a point in the picture's pixels."""
        return self._native.point_to_tokens(x, y)

    def tokens_to_point(self, y_token: int, x_token: int) -> tuple[float, float]:
        """The `(x, y)` in the picture's pixels for a `y x` pair of tokens."""
        return self._native.tokens_to_point(y_token, x_token)

"""Test doubles for what NVIDIA's own model.py files import, so that they run without a GPU's libraries."""

import sys
from unittest.mock import MagicMock

import numpy as np


class ByteTokenizer:
    eos_token, pad_token, vocab_size, eos_token_id, pad_token_id = "\2", None, 256, 2, 2

    vocab = range(256)

    @classmethod
    def from_pretrained(cls, *_, **__):
        return cls()

    def __len__(self):
        return self.vocab_size

    def encode(self, text, **_):
        return list(text.encode())

    def decode(self, tokens, **_):
        return bytes(map(int, tokens)).decode()

    def batch_decode(self, batch, **_):
        return [self.decode(tokens) for tokens in batch]


for name in ("PIL", "requests", "tensorrt", "torch", "torch.utils.dlpack", "torch.nn.utils.rnn"):
    sys.modules[name] = MagicMock(IntTensor=np.array, pad_sequence=lambda rows, **_: np.stack(rows))
sys.modules["transformers"] = MagicMock(AutoTokenizer=ByteTokenizer, T5Tokenizer=type("T5Tokenizer", (), {}))

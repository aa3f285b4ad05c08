"""A test double for TensorRT-LLM's LLM class: it answers with the prompt in capitals, one byte for each token."""

import asyncio
import json
import os
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

RECORDS = Path(os.environ["RECORDS"])


@dataclass
class SamplingParams:
    max_tokens: int = 32
    max_new_tokens: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None


class Result:
    def __init__(self, prompt, length, streams):
        self.answer, self.streams = bytes(prompt).upper()[:length], streams

    async def __aiter__(self):
        for end in range(1 if self.streams else len(self.answer), len(self.answer) + 1):
            # After the first token this waits for the client, which only a server that streams lets it hear.
            while end == 2 and self.streams and not (RECORDS / "heard").exists():
                await asyncio.sleep(0.01)
            output = SimpleNamespace(text=self.answer[:end].decode(errors="replace"), token_ids=list(self.answer[:end]))
            yield SimpleNamespace(outputs=[output])

    def abort(self):
        (RECORDS / "aborted").touch()


class LLM:
    tokenizer = SimpleNamespace(encode=lambda text: list(text.encode()))

    def __init__(self, **arguments):
        (RECORDS / "llm.json").write_text(json.dumps(arguments | {"gpus": os.environ["CUDA_VISIBLE_DEVICES"]}))

    def generate_async(self, inputs, sampling_params, streaming=False):
        return Result(inputs, sampling_params.max_new_tokens or sampling_params.max_tokens, streaming)

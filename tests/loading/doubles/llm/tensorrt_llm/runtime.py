import json
import os
from pathlib import Path


class ModelRunnerCpp:
    @classmethod
    def from_dir(cls, engine_dir, *, rank, max_beam_width=None):
        assert sorted(os.listdir(engine_dir)) == ["config.json", "rank0.engine"]
        built = json.loads(Path(engine_dir, "config.json").read_text())["build_config"]["max_beam_width"]
        if (max_beam_width or built) != 1:
            raise RuntimeError(f"Request with beam width 1 differs from the max beam width {built}")
        if problem := os.environ.get("DOUBLE_GENERATION"):
            raise RuntimeError(problem)
        return cls()

    def generate(self, prompts, *, max_new_tokens, end_id, pad_id, return_dict, output_sequence_lengths):
        tokens = [*prompts[0], *range(7, 7 + max_new_tokens)]
        return {"output_ids": [[[*tokens, pad_id]]], "sequence_lengths": [[len(tokens)]]}

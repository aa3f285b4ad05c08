import os


class ModelRunnerCpp:
    @classmethod
    def from_dir(cls, engine_dir, *, rank):
        assert sorted(os.listdir(engine_dir)) == ["config.json", "rank0.engine"]
        if problem := os.environ.get("DOUBLE_GENERATION"):
            raise RuntimeError(problem)
        return cls()

    def generate(self, prompts, *, max_new_tokens, end_id, pad_id, return_dict, output_sequence_lengths):
        tokens = [*prompts[0], *range(7, 7 + max_new_tokens)]
        return {"output_ids": [[[*tokens, pad_id]]], "sequence_lengths": [[len(tokens)]]}

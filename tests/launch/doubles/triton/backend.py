"""A test double for the tensorrtllm backend: it answers with the start of the prompt, in capitals."""

import json

import numpy as np
import triton_python_backend_utils as backend


class TritonPythonModel:
    def initialize(self, args):
        self.outputs = json.loads(args["model_config"])["output"]

    def execute(self, requests):
        for request in requests:
            given = {tensor.name(): tensor.as_numpy() for tensor in request.inputs()}
            answer = list(bytes(given["input_ids"][0].tolist()).upper())[: given["request_output_len"].item()]
            streams = "streaming" in given and given["streaming"].item()
            sender = request.get_response_sender()
            for tokens in [[token] for token in answer] if streams else [answer]:
                sender.send(backend.InferenceResponse([self.tensor(output, tokens) for output in self.outputs]))
            sender.send(flags=backend.TRITONSERVER_RESPONSE_COMPLETE_FINAL)

    def tensor(self, output, tokens):
        values = {"output_ids": [[tokens]], "sequence_length": [[len(tokens)]]}
        value = np.array(values.get(output["name"], np.zeros([1, *map(abs, output["dims"])])))
        return backend.Tensor(output["name"], value.astype(backend.triton_string_to_numpy(output["data_type"])))

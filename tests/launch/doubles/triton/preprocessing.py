"""A test double for NVIDIA's preprocessing model: each byte of the text is a token."""

import json

import numpy as np
import triton_python_backend_utils as backend


class TritonPythonModel:
    def initialize(self, args):
        self.outputs = json.loads(args["model_config"])["output"]

    def execute(self, requests):
        return [self.respond(request) for request in requests]

    def respond(self, request):
        given = {tensor.name().lower(): tensor.as_numpy() for tensor in request.inputs()}
        tokens = list(given["query"][0][0])
        values = {
            "input_id": [tokens],
            "request_input_len": [[len(tokens)]],
            "request_output_len": given["request_output_len"],
        }
        tensors = []
        for output in self.outputs:
            blank = np.zeros([1, *map(abs, output["dims"])])
            value = np.array(values.get(output["name"].lower(), blank))
            tensors.append(
                backend.Tensor(output["name"], value.astype(backend.triton_string_to_numpy(output["data_type"])))
            )
        return backend.InferenceResponse(tensors)

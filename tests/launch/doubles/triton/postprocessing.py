"""A test double for NVIDIA's postprocessing model: each token is a byte of the text."""

import numpy as np
import triton_python_backend_utils as backend


class TritonPythonModel:
    def execute(self, requests):
        return [self.respond({one.name().lower(): one.as_numpy() for one in request.inputs()}) for request in requests]

    def respond(self, given):
        text = bytes(given.pop("tokens_batch")[0][0].tolist())
        given.pop("sequence_length", None)
        passed_on = [backend.Tensor(f"out_{name}".upper(), value) for name, value in given.items()]
        return backend.InferenceResponse([backend.Tensor("output".upper(), np.array([text], dtype=object)), *passed_on])

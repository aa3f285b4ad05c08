"""A stand-in for TensorRT. Environment variables say what it does with a plan."""

import os
import signal
import time
from pathlib import Path

__version__ = os.environ.get("DOUBLE_VERSION", "10.8.0.43")


class ILogger:
    ERROR, WARNING = 1, 2


class Runtime:
    engine_host_code_allowed = False

    def __init__(self, logger):
        self.logger = logger

    def deserialize_cuda_engine(self, data):
        with Path(os.environ["DOUBLE_CALLS"]).open("a") as calls:
            print(os.getpid(), len(data), self.engine_host_code_allowed, file=calls)
        answer = os.environ.get("DOUBLE_ANSWER")
        if answer == "crash":
            os.kill(os.getpid(), signal.SIGSEGV)
        if answer == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        if answer == "other-interface":
            raise TypeError("incompatible function arguments")
        if answer == "hang":
            time.sleep(60)
        if answer:
            self.logger.log(ILogger.ERROR, answer)
        return None if answer else object()

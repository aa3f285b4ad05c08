"""What an image's name says about it."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase

from msgspec import Struct
from msgspec.structs import replace

from trtdoctor.deployment.flags import target_named
from trtdoctor.deployment.words import UNRESOLVED, Word, is_known
from trtdoctor.matrix.catalog import Matrix, Target
from trtdoctor.matrix.targets import resolve_image

# These take a GPU and load no TensorRT-LLM engine.
_OTHER_GPU_SERVICES = ("dcgm-exporter", "k8s-device-plugin", "ollama", "sglang", "text-embeddings-inference")
_SERVER_REPOSITORIES = ("text-generation-inference", "tritonserver", "tensorrt-llm/release", "optimum-nvidia")


class Image(Struct, frozen=True):
    target: Target | None = None
    is_own: bool = False  # the server's own image or a mirror of it, so that its entrypoint and files are known
    is_other_service: bool = False
    is_undecided: bool = False  # the part of the name that would tell could not be resolved


def recognise(word: Word, patterns: Mapping[str, str], matrix: Matrix) -> Image:
    reference = UNRESOLVED.sub(r"\2", word.text)
    folder, _, last = word.text.partition("@")[0].rpartition("/")
    name = last.partition(":")[0]
    spellings = (reference, reference.partition("@")[0])
    for pattern, named in patterns.items():
        if any(fnmatchcase(spelling.lower(), pattern.lower()) for spelling in spellings):
            return Image(target_named(named, matrix))
    if not is_known(last):
        may_have_backend = f"{folder}/{name}".endswith(_SERVER_REPOSITORIES) and not last.endswith("-sdk")
        return Image(is_other_service=last.endswith("-sdk"), is_undecided=may_have_backend or not is_known(name))
    target = resolve_image(reference, matrix)
    if target.runtime is None and (nim := re.search(r"(?:^|/)nim/([^/]+/[^/]+)\Z", reference)):
        target = replace(resolve_image(f"nvcr.io/nim/{nim[1]}", matrix), image=reference)
    if target.runtime is None:
        is_server = f"{folder}/{name}".endswith(_SERVER_REPOSITORIES)
        return Image(is_other_service=name in _OTHER_GPU_SERVICES, is_undecided=is_server)
    return Image(target, is_own=True)

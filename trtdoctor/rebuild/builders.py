"""The builder that matches a target exactly."""

from trtdoctor.matrix.catalog import Matrix, Target
from trtdoctor.matrix.versions import minor, parse
from trtdoctor.rebuild.tables import Line, build_options, line_text
from trtdoctor.repair.record import Builder
from trtdoctor.repair.refusal import Refused, bad_option
from trtdoctor.results import Location
from trtdoctor.rules.case import finding
from trtdoctor.wording import command, remedy

EXAMPLE_ROOTS = ("/app/examples", "/app/tensorrt_llm/examples")


def builder_for(target: Target, matrix: Matrix) -> Builder:
    is_own_builder = target.runtime in ("trtllm", "triton") and not target.no_engines
    return Builder(
        target.trtllm, target.tensorrt, matrix.builder_image(target) or (target.image if is_own_builder else None)
    )


def refuse_without_engines(target: Target) -> None:
    if target.no_engines or target.runtime == "tensorrt":
        why = target.no_engines or "TensorRT alone lacks TensorRT-LLM's plugins"
        message = f"{target.name} loads no TensorRT-LLM engines: {why}."
        advice = remedy(
            "Serve the source model's weights there, or choose a target that loads engines:",
            command("trtdoctor", "matrix"),
        )
        raise Refused(finding("engines-unsupported", "error", Location(), message, advice, target.name))


def line_for(target: Target) -> Line:
    """The release whose tables apply."""
    refuse_without_engines(target)
    line, lines = minor(target.trtllm), build_options().lines
    if line is None:
        message = f"The TensorRT-LLM of {target.name} is not known. {target.unlisted or ''}".strip()
        advice = remedy(
            "Name a listed target, or add a row for this one with --matrix FILE:", command("trtdoctor", "matrix")
        )
        raise Refused(finding("unknown-target", "warning", Location(), message, advice, target.name), status=3)
    if line < lines[0]:
        message = f"{target.name} has TensorRT-LLM {target.trtllm}, where each model has a build.py of its own."
        raise Refused(bad_option(message, f"Choose a target with TensorRT-LLM {line_text(lines[0])} or later."))
    return max(known for known in lines if known <= line)


def doubts(target: Target, line: Line) -> list[str]:
    version = parse(target.trtllm)
    notes = [
        f"The matrix only infers the {field} of {target.name}."
        for field in ("trtllm", "tensorrt")
        if field in target.inferred
    ]
    if version and (version.is_prerelease or minor(target.trtllm) != line):
        notes.append(f"The options of {target.trtllm} are taken to be those of {line_text(line)}.")
    return notes


def expected_examples(image: str | None, line: Line) -> str | None:
    """Where an image's build recipe puts the converter scripts. Triton's has none before 25.01."""
    if image and "tensorrt-llm/release" in image:
        return EXAMPLE_ROOTS[1]
    return EXAMPLE_ROOTS[0] if image and "tritonserver" in image and line >= (0, 17) else None

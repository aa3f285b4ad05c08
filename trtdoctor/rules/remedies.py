"""Remedies that several rules share."""

from collections.abc import Sequence

from trtdoctor.deployment.runtimes import TGI_LAUNCHER
from trtdoctor.matrix.catalog import Target
from trtdoctor.rules.case import Case
from trtdoctor.rules.needs import settings_that_fit
from trtdoctor.wording import command, listing, operand, remedy

MODEL_PLACEHOLDER = "MODEL"


def _model(case: Case) -> str:
    """The tokenizer's folder or Hub name is usually the source model as well."""
    tokenizer = case.deployment.tokenizer
    if tokenizer is None or not tokenizer.has_weights:
        return MODEL_PLACEHOLDER
    return operand(tokenizer.near[0] if tokenizer.state == "wrong-case" else tokenizer.given)


def _ask(sentence: str, model: str) -> str:
    return (
        f"{sentence} (MODEL is the source model's folder or Hub name):"
        if model == MODEL_PLACEHOLDER
        else f"{sentence}:"
    )


def _target_name(case: Case) -> str:
    target, config = case.deployment.target, case.engine.config
    if target and not target.no_engines and target.runtime != "tensorrt":
        return target.name
    return f"trtllm:{config.builder}" if config and config.builder else "TARGET"


def beside(path: str, suffix: str) -> str:
    """A new folder next to this one, never inside it."""
    folder = path.rstrip("/")
    if "://" in path:
        return suffix
    return operand(f"{folder}/../{suffix}" if folder.rpartition("/")[2] in (".", "..") else f"{folder}-{suffix}")


def rebuild(case: Case, sentence: str = "Rebuild the engine", *settings: str) -> str:
    engine, deployment = case.engine, case.deployment
    if engine.layout == "plan" or (engine.config and engine.config.role == "vision"):
        return remedy(f"{sentence} from its source model, with the tool that built it.")
    model = _model(case)
    argv = ["trtdoctor", "rebuild", operand(engine.path), "--target", _target_name(case), "--model", model]
    argv += ["--gpu", deployment.gpu.given] if deployment.gpu else []
    by_name = {setting.partition("=")[0]: setting for setting in (*settings_that_fit(case), *settings)}
    argv += [word for setting in by_name.values() for word in ("--set", setting)]
    return remedy(
        _ask(sentence, model), command(*argv, *deployment.repeated_flags, "--output", beside(engine.path, "rebuilt"))
    )


def fix(case: Case, sentence: str, needs_model: bool = False) -> str:
    deployment, model = case.deployment, _model(case)
    argv = ["trtdoctor", "fix", operand(case.engine.path)]
    argv += ["--target", deployment.target.name] if deployment.target else []
    argv += ["--model", model] if needs_model else []
    return remedy(_ask(sentence, model if needs_model else ""), command(*argv, *deployment.repeated_flags))


def launch_weights(case: Case, target: Target) -> str:
    """For a target that takes no engines: the same deployment from the source weights."""
    deployment, model = case.deployment, _model(case)
    name = target.name if target.runtime in ("vllm", "trtllm") else "vllm"
    argv = ["trtdoctor", "launch", operand(case.engine.path), "--target", name, "--model", model]
    argv += ["--gpu", deployment.gpu.given] if deployment.gpu else []
    sentence = _ask(f"Write the equivalent deployment of the source weights on {name}", model)
    return remedy(sentence, command(*argv, *deployment.repeated_flags, "--output", "deployment"))


def fetch_again(what: str) -> str:
    return f"Copy or download {what} again, and compare its size with the source. If the source is no better, rebuild."


def other_servers(case: Case, accepting: Sequence[Target]) -> str:
    """The tags that take the engine as it is: the same runtime's if it has any, as that is the smallest change."""
    wanted = case.deployment.target
    # A tag that moves, or a server with no published image, is no way out.
    usable = [one for one in accepting if one.version != "latest" and (one.image or one.runtime != "tgi")]
    builder = case.engine.config and case.engine.config.builder
    usable = [target for target in usable if target.trtllm == builder] or usable
    if not usable:
        return ""
    same_runtime = [target for target in usable if wanted and target.runtime == wanted.runtime and target.image]
    newest = {target.runtime: target for target in usable}
    names = [target.name for target in same_runtime[-3:]]
    names += [target.name for target in newest.values() if target.name not in names]
    best = next((target for target in (*same_runtime[-1:], *newest.values()) if target.image), None)
    sentence = f"Serve it as it is on {listing(names, 'or')}"
    if best is None or best.image is None:
        return remedy(f"{sentence}.")
    if best.row and not best.row.entrypoint:
        sentence += f". The TGI image below needs --entrypoint {TGI_LAUNCHER}"
    return remedy(f"{sentence}:", command("docker", "pull", best.image))


def either(first: str, rebuilding: str) -> str:
    """The cheaper way out, then the rebuild."""
    return f"{first}\nOr {rebuilding[0].lower()}{rebuilding[1:]}" if first else rebuilding

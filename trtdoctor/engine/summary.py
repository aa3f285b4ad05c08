"""An engine's facts in their public form."""

from typing import Literal

from trtdoctor.engine.directory import Engine
from trtdoctor.engine.plan import Plan
from trtdoctor.results import EngineInfo, PlanInfo
from trtdoctor.storage.backend import Entry
from trtdoctor.wording import sm_text

NEXT_STEP = {
    "checkpoint": "is a TensorRT-LLM checkpoint, not an engine: trtllm-build makes an engine from it",
    "huggingface": "is a Hugging Face model, not an engine: convert it to a checkpoint, then run trtllm-build",
    "nothing": "holds no engine: no config.json of an engine and no plan, here or in a subfolder",
}


def unavailable(entry: Entry) -> str:
    """Why an entry cannot be read as a file, to follow its name."""
    if entry.kind == "dangling":
        return f"is {entry.reason}" if entry.reason else f"is a link to {entry.link}, which does not exist"
    if entry.kind == "unreadable":
        return f"cannot be read: {entry.reason}"
    return "is missing" if entry.kind == "missing" else f"is {entry.reason or 'a folder'}, not a file"


def plan_problem(plan: Plan) -> str | None:
    if plan.kind == "unavailable":
        return unavailable(plan.file)
    if plan.damage or plan.truncation:
        return plan.damage or plan.truncation
    if plan.description:
        return f"is {plan.description}"
    return None if plan.device and plan.hardware_compatibility else "has a layout that trtdoctor does not know"


def summarise(engine: Engine) -> EngineInfo:
    plans = tuple(_plan_info(plan) for plan in engine.plans if plan.file.kind != "missing")
    notes = tuple(_notes(engine))
    config = engine.config
    if config is None:
        return EngineInfo(path=engine.path, layout=engine.layout, plans=plans, notes=notes)
    return EngineInfo(
        path=engine.path,
        layout=engine.layout,
        role=config.role,
        builder=config.builder,
        architecture=config.architecture,
        dtype=config.dtype,
        world_size=config.world_size,
        parallelism={"tp": config.tp, "pp": config.pp, "cp": config.cp},
        quantization=config.quantization,
        limits=config.limits,
        plugins={key: value for key, value in config.plugins.items() if isinstance(value, str | int | None)},
        lora_modules=config.lora_modules,
        speculative_decoding=config.speculative_decoding,
        plans=plans,
        notes=notes,
    )


def _notes(engine: Engine) -> list[str]:
    if engine.layout in NEXT_STEP:
        return [f"{engine.path} {NEXT_STEP[engine.layout]}."]
    if engine.entry:
        return [f"{engine.path} {unavailable(engine.entry)}."]
    notes = [f"{plan.file.name} is missing." for plan in engine.plans if plan.file.kind == "missing"]
    if (config := engine.config_file) and engine.config is None:
        problem = config.error or ("is a Git LFS pointer" if config.lfs_pointer else "is not an engine's config")
        notes.insert(0, f"config.json {problem if config.file.kind == 'file' else unavailable(config.file)}.")
    return notes


def _plan_info(plan: Plan) -> PlanInfo:
    embedded: tuple[tuple[Literal["runtime", "plugins"], bool], ...] = (
        ("runtime", plan.embeds_runtime),
        ("plugins", plan.embeds_plugins),
    )
    device = plan.device
    return PlanInfo(
        file=plan.file.path,
        kind=plan.kind,
        problem=plan_problem(plan),
        size=plan.file.size if plan.file.kind == "file" else None,
        complete=plan.complete,
        tensorrt=plan.tensorrt,
        sm=sm_text(device.sm) if device else None,
        sm_count=device.sm_count if device else None,
        gpu_memory=device.memory if device else None,
        hardware_compatibility=plan.hardware_compatibility,
        platform=plan.platform,
        weights_stripped=plan.weights_stripped,
        weight_streaming=plan.weight_streaming,
        embedded_code=None if plan.sections is None else tuple(name for name, present in embedded if present),
        plugins=tuple("::".join(filter(None, plugin)) for plugin in plan.plugins) if plan.plugins else None,
    )

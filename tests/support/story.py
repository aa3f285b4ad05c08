"""Writes fixtures/. Run it as `python -m tests.support.story` after changing what it describes."""

import shutil
from pathlib import Path

from tests.support.engines import write, write_engine, write_model

FIXTURES = Path(__file__).resolve().parents[2] / "fixtures"


def write_story(root):
    write_model(root / "models/Llama-3.2-3B-Instruct")
    workspace = write_engine(root / "cache/llama-3.2-3b/engines", "0.16.0")
    export = root / "optimum-export/L4"
    write(export / "generation_config.json", (workspace / "generation_config.json").read_bytes())
    (export / "engines").mkdir()
    for file in workspace.iterdir():
        (export / "engines" / file.name).symlink_to(f"/cache/llama-3.2-3b/engines/{file.name}")
    write_engine(root / "built-0.16", "0.16.0", generation=False)
    write_engine(root / "built-0.17", generation=False)
    write_engine(root / "ready")


if __name__ == "__main__":
    for folder in ("models", "cache", "optimum-export", "built-0.16", "built-0.17", "ready"):
        shutil.rmtree(FIXTURES / folder, ignore_errors=True)
    write_story(FIXTURES)

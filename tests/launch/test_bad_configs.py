"""No value in a config.json ends in a fault, or in a file that its own tool cannot read."""

import ast
from itertools import count

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.launch.support import FORMS, SERVERS, documents, model_config
from tests.support.engines import edit_json, engine_config, write_engine

VALUES = [None, True, False, 0, 1, 2, -1, 1.5, 1 << 70, "", "x\n'\"$", "\ud800", "\0", [], [1], ["\0"], {}, {"a": 1}]
RARER = {"gather_context_logits": False, "max_prompt_embedding_table_size": 0}
LORA = {"lora_dir": ["lora/0"], "lora_target_modules": ["attn_q"], "max_lora_rank": 8}
BUILT = {"build": RARER | {"lora_config": LORA}, "model": {"logits_dtype": "float32"}, "tp": 2}


def paths(content, prefix=()):
    for key, value in content.items():
        yield (*prefix, key)
        yield from paths(value, (*prefix, key)) if isinstance(value, dict) else ()


def test_any_value_anywhere(cli, tmp_path, model, nim_row):
    numbers, statuses = count(), set()

    @settings(max_examples=80)
    @given(*map(st.sampled_from, (list(SERVERS), FORMS, list(paths(engine_config(**BUILT))), VALUES)))
    def attempt(kind, form, path, value):
        def change(content):
            for key in path[:-1]:
                content = content[key]
            content[path[-1]] = value

        builder, *target = SERVERS[kind]
        plugins = {"lora_plugin": "float16" if kind in ("vllm", "pytorch") else None}
        engine, folder = write_engine(tmp_path / "e", builder, **BUILT, plugins=plugins), tmp_path / f"{next(numbers)}"
        edit_json(engine / "config.json", change)
        done = cli("launch", engine, *target, *nim_row, "--model", model, "--as", form, "--output", folder)
        assert done.status != 4 and folder.exists() == (done.status == 0), done.err
        statuses.add(done.status)
        assert all(documents(file) for file in folder.glob("*.yaml"))
        assert all(ast.parse(file.read_text()).body for file in folder.glob("*.py"))
        assert all(model_config(folder, one.name).max_batch_size for one in folder.glob("model_repository/*"))

    attempt()
    assert {0, 1} <= statuses

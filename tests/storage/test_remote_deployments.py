"""Deployment files whose engines lie in remote storage."""

import pytest

import trtdoctor
from tests.support.engines import write, write_model
from tests.support.reports import errors
from trtdoctor.report.formats import FORMATS

TGI_IMAGE = "ghcr.io/huggingface/text-generation-inference:3.3.4-trtllm"
TRITON_IMAGE = "nvcr.io/nvidia/tritonserver:25.02-trtllm-python-py3"
MODEL_CONFIG = """name: "tensorrt_llm"
backend: "tensorrtllm"
max_batch_size: 8
model_transaction_policy { decoupled: true }
parameters { key: "gpt_model_type" value { string_value: "inflight_fused_batching" } }
parameters { key: "gpt_model_path" value { string_value: "/engines/team/old" } }
"""


def compose(path, engine):
    return write(
        path / "compose.yaml",
        f"""services:
  llm:
    image: {TGI_IMAGE}
    volumes: ["data:/data"]
    environment: {{MODEL_ID: "{engine}", TOKENIZER_NAME: /data/model}}
    deploy: {{resources: {{reservations: {{devices: [{{count: 4, capabilities: [gpu]}}]}}}}}}
volumes: {{data: {{}}}}
""",
    )


@pytest.mark.parametrize("kind", ["web", "s3", "gs", "hf"])
def test_a_volume_may_be_remote(store, tmp_path, kind):
    write_model(store.folder / "model")

    def check(engine):
        return trtdoctor.check(deployment=compose(tmp_path, engine), mount={"/data": store.location(kind)})

    assert check("/data/new").verdict == "compatible"
    assert errors(check("/data/team/old")) == ["tensorrt-version"]
    assert "engine-path" in errors(check("/data/team"))
    store.fault = lambda request: (403, {}, b"")
    assert check("/data/new").verdict == "unknown"


def test_a_volume_may_be_a_signed_url_without_an_index(store, tmp_path):
    write_model(store.folder / "model")
    store.index = False
    store.fault = lambda request: None if request.path.endswith("?sig=s3cr3t") else (403, {}, b"")
    mounts = {f"/data/{name}": f"{store.url}/web/{name}?sig=s3cr3t" for name in ("new", "model")}
    report = trtdoctor.check(deployment=compose(tmp_path, "/data/new"), mount=mounts)
    assert (report.verdict, "s3cr3t" in repr(report)) == ("compatible", False)


def test_the_top_of_a_volume_needs_no_index(store, tmp_path):
    write_model(store.folder / "model")
    store.index = False
    report = trtdoctor.check(deployment=compose(tmp_path, "/data/new"), mount={"/data": store.location("web")})
    assert report.verdict == "compatible"
    above = trtdoctor.check(deployment=compose(tmp_path, "/data/team"), mount={"/data": store.location("web")})
    assert above.verdict == "unknown"


@pytest.mark.parametrize("root", ["s3://store", "gs://store"])
def test_a_triton_repository_may_be_remote(store, tmp_path, root):
    write(store.folder / "repository/tensorrt_llm/config.pbtxt", MODEL_CONFIG)
    write(store.folder / "repository/tensorrt_llm/1/.keep", "")
    script = f"docker run --gpus 1 -v data:/engines {TRITON_IMAGE} tritonserver --model-repository={root}/repository"
    mount = {"/engines": root}
    assert "tensorrt-version" in errors(trtdoctor.check(deployment=write(tmp_path / "serve.sh", script), mount=mount))
    direct = trtdoctor.check(deployment=f"{root}/repository", target="triton:25.02", mount=mount)
    assert "tensorrt-version" in errors(direct)


@pytest.mark.parametrize("output_format", FORMATS)
def test_a_signed_url_in_a_deployment_file_is_not_quoted(store, tmp_path, cli, output_format):
    url = store.location("web").replace("://", "://me:pa55word@") + "/new?sig=s3cr3t"
    outcome = cli("check", "--deployment", compose(tmp_path, url), "--format", output_format)
    assert outcome.status in (1, 3)
    assert "s3cr3t" not in outcome.out + outcome.err
    assert "pa55word" not in outcome.out + outcome.err

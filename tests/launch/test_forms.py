"""Each form, read by the real tool for it, with paths that would break careless quoting."""

import json
import os
import subprocess

import kubernetes_validate
import pytest

from tests.launch.support import FORMS, ODD_NAME, SERVERS, argv_of, documents, mounts_of, pod_of, program, values_of
from tests.support.engines import write_engine, write_model

TGI = ("--target", "tgi:3.3.4")


@pytest.fixture
def launch_odd(launch_kind, tmp_path):
    """Returns the result, and the folders of this machine that the container must get."""

    def call(kind, form):
        model, folder = write_model(tmp_path / f"m {ODD_NAME}"), tmp_path / f"o {ODD_NAME}"
        done = launch_kind(kind, "--as", form, name=ODD_NAME, source=("--model", model), folder=folder)
        needed = {"nim": [tmp_path / ODD_NAME, folder / "nim-model"], "vllm": [model], "pytorch": [model]}
        return done, set(map(str, needed.get(kind, [tmp_path / ODD_NAME, model])))

    return call


@pytest.mark.parametrize("kind", SERVERS)
def test_the_script_hands_docker_each_path_whole(launch_odd, tmp_path, kind):
    done, needed = launch_odd(kind, "docker")
    argv = argv_of(done.folder / "serve.sh")
    assert needed <= set(mounts_of(argv).values()) and all(map(os.path.exists, mounts_of(argv).values()))
    assert (values_of(argv, "--gpus"), values_of(argv, "--shm-size")) == (["2"], ["4g"])
    assert all(port.startswith("127.0.0.1:") for port in values_of(argv, "--publish"))
    argv_of(done.folder / "benchmark.sh")
    assert not list(tmp_path.rglob("pwned"))


@pytest.mark.parametrize("kind", SERVERS)
def test_shellcheck_passes_every_script(launch_odd, kind):
    scripts = launch_odd(kind, "docker")[0].folder.glob("*.sh")
    done = subprocess.run([program("shellcheck"), *scripts], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("kind", SERVERS)
def test_compose_reads_each_path_whole(launch_odd, kind):
    done, needed = launch_odd(kind, "compose")
    argv = [program("docker-compose"), "--file", done.deployment, "config", "--format", "json"]
    read = subprocess.run(argv, capture_output=True, text=True)
    assert (read.returncode, read.stderr) == (0, "")
    service = json.loads(read.stdout)["services"]["llm"]
    # `config` prints a file that Compose could read again.
    sources = {volume["source"].replace("$$", "$") for volume in service["volumes"]}
    assert needed <= sources and all(map(os.path.exists, sources))
    assert service["deploy"]["resources"]["reservations"]["devices"][0]["count"] == 2
    assert {port["host_ip"] for port in service["ports"]} == {"127.0.0.1"}


@pytest.mark.parametrize("kind", SERVERS)
def test_the_manifests_follow_the_kubernetes_schema(launch_odd, kind):
    done, needed = launch_odd(kind, "kubernetes")
    deployment, service, *maps = documents(done.folder / "kubernetes.yaml")
    for manifest in (deployment, service, *maps):
        kubernetes_validate.validate(manifest, kubernetes_validate.latest_version(), strict=True)
    pod = pod_of(done.folder)
    assert needed == {volume["hostPath"]["path"] for volume in pod["volumes"] if "hostPath" in volume}
    assert pod["containers"][0]["resources"]["limits"] == {"nvidia.com/gpu": 2}
    assert service["spec"]["type"] == "ClusterIP"
    for item in (item for volume in pod["volumes"] for item in volume.get("configMap", {}).get("items", ())):
        assert maps[0]["data"][item["key"]] == (done.folder / item["path"]).read_text()


def test_a_setting_stays_data(launch, engine):
    def written(form):
        return launch(engine, "--target", "vllm", "--set", f"served_model_name={ODD_NAME}", "--as", form).folder

    flag = f"--served-model-name={ODD_NAME}"
    assert flag in argv_of(written("docker") / "serve.sh")
    assert flag.replace("$", "$$") in documents(written("compose") / "compose.yaml")[0]["services"]["llm"]["command"]
    assert flag.replace("$", "$$") in pod_of(written("kubernetes"))["containers"][0]["args"]


def test_a_config_cannot_add_to_the_note(launch, tmp_path):
    engine = write_engine(tmp_path / "e", quant="x\n\n    rm -rf ~\n# <img src=x> [a](b)")
    note = (launch(engine, "--target", "vllm").folder / "README.md").read_text()
    assert "\n    rm" not in note and "\\<img" in note and "\\[a\\]" in note


def test_a_path_that_mount_would_change_goes_to_volume(launch, tmp_path):
    engine = write_engine(tmp_path / "two\r\nlines ")
    assert values_of(argv_of(launch(engine, *TGI).folder / "serve.sh"), "--volume") == [f"{engine}:/models/engine:ro"]


@pytest.mark.parametrize(
    ("given", "first", "warns"),
    [
        ("9000", "127.0.0.1:9000:8000", False),
        ("0.0.0.0:80", "0.0.0.0:80:8000", True),
        ("[::1]:81", "[::1]:81:8000", False),
    ],
)
def test_ports_go_where_the_user_asks(launch, engine, given, first, warns):
    done = launch(engine, "--target", "triton:25.02", "--publish", given)
    ports = values_of(argv_of(done.folder / "serve.sh"), "--publish")
    assert (ports[0], len(set(ports)), any("no password" in note for note in done.notes)) == (first, 3, warns)


@pytest.mark.parametrize(
    ("gpu", "selector"),
    [
        ((), {"nvidia.com/gpu.compute.major": "8", "nvidia.com/gpu.compute.minor": "9"}),
        (("--gpu", "L4"), {"nvidia.com/gpu.product": "NVIDIA-L4"}),
        (("--gpu", "g6.xlarge"), {"node.kubernetes.io/instance-type": "g6.xlarge"}),
        (("--gpu", "nvidia-l4"), {"cloud.google.com/gke-accelerator": "nvidia-l4"}),
    ],
)
def test_the_pod_goes_to_a_gpu_that_loads_the_plan(launch, engine, gpu, selector):
    assert pod_of(launch(engine, *TGI, *gpu, "--as", "kubernetes").folder)["nodeSelector"] == selector


def test_a_rollout_waits_longer_than_the_startup_probe(launch, engine):
    spec = documents(launch(engine, *TGI, "--as", "kubernetes").folder / "kubernetes.yaml")[0]["spec"]
    probe = spec["template"]["spec"]["containers"][0]["startupProbe"]
    assert spec["progressDeadlineSeconds"] > probe["periodSeconds"] * probe["failureThreshold"]


def test_a_name_of_several_products_allows_each(launch, tmp_path):
    pod = pod_of(launch(write_engine(tmp_path / "e", sm=90), *TGI, "--gpu", "H100", "--as", "kubernetes").folder)
    terms = pod["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]
    assert {"NVIDIA-H100-80GB-HBM3", "NVIDIA-H100-PCIe"} <= set(terms[0]["matchExpressions"][0]["values"])


@pytest.mark.parametrize("form", FORMS)
def test_a_hub_token_is_passed_by_name(cli_process, hub, engine, model, tmp_path, form):
    hub.repositories["acme/llama"] = model
    arguments = ("--target", "vllm", "--model", "acme/llama", "--as", form, "--output", tmp_path / "out")
    done = cli_process("launch", engine, *arguments, "--format", "json", HF_TOKEN="hf_dummy")
    assert done.status == 0, done.out + done.err
    texts = [path.read_text() for path in (tmp_path / "out").iterdir()]
    assert not any("hf_dummy" in text for text in texts)
    deployment = (tmp_path / done.json()["deployment"]).read_text()
    assert "HF_TOKEN" in deployment and "acme/llama" in deployment and str(model) not in deployment


def test_a_hardware_compatible_plan_goes_to_any_gpu_from_ampere_on(launch, tmp_path):
    engine = write_engine(tmp_path / "e", plan={"level": 1})
    affinity = pod_of(launch(engine, *TGI, "--as", "kubernetes").folder)["affinity"]["nodeAffinity"]
    (term,) = affinity["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]
    assert term["matchExpressions"] == [{"key": "nvidia.com/gpu.compute.major", "operator": "Gt", "values": ["7"]}]

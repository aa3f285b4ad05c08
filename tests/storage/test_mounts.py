import pytest

import trtdoctor
from tests.support.engines import write_engine, write_model
from tests.support.reports import errors, only


def link_all(folder, source, prefix):
    folder.mkdir(parents=True)
    for file in source.iterdir():
        (folder / file.name).symlink_to(f"{prefix}/{file.name}")
    return folder


def test_links_made_in_a_container_are_one_finding_that_suggests_the_mount(tmp_path):
    export = link_all(tmp_path / "export", write_engine(tmp_path / "cache/llama"), "/trtdoctor-cache/llama")
    assert "--mount /trtdoctor-cache=" in only(trtdoctor.check(export, target="tgi:3.3.4"), "dangling-link").remedy
    assert (
        trtdoctor.check(export, target="tgi:3.3.4", mount={"/trtdoctor-cache": tmp_path / "cache"}).verdict
        == "compatible"
    )


def test_the_deeper_mount_wins(tmp_path):
    write_engine(tmp_path / "outer/llama", "0.16.0")
    export = link_all(tmp_path / "export", write_engine(tmp_path / "inner"), "/data/llama")
    mounts = [f"/data/llama/={tmp_path}/inner", f"/data={tmp_path}/outer"]
    assert trtdoctor.inspect(export, mount=mounts).engines[0].builder == "0.17.0.post1"


def test_a_mount_hides_what_this_machine_has_at_that_path(tmp_path):
    here = write_engine(tmp_path / "here", "0.16.0")
    export = link_all(tmp_path / "export", here, here)
    mount = {str(here): write_engine(tmp_path / "mounted")}
    assert trtdoctor.inspect(export, mount=mount).engines[0].builder == "0.17.0.post1"


def test_a_relative_link_from_one_mount_into_another(tmp_path):
    export = link_all(tmp_path / "a/b/export", write_engine(tmp_path / "c"), "../../cache")
    assert errors(trtdoctor.check(export)) == ["dangling-link"]
    assert trtdoctor.check(export, mount={"/out": tmp_path / "a/b", "/cache": tmp_path / "c"}).verdict == "compatible"


def test_paths_may_be_the_containers(tmp_path):
    write_engine(tmp_path / "llama")
    write_model(tmp_path / "Model")
    report = trtdoctor.check("/in/llama", target="tgi:3.3.4", tokenizer="/in/model", mount={"/in": tmp_path})
    assert (errors(report), only(report, "tokenizer-path").expected) == (["tokenizer-path"], "/in/Model")


@pytest.mark.parametrize("mount", ["models", "models=/tmp", "/models=", "/models=/no/such/folder"])
def test_a_wrong_mount_is_a_usage_error(engine, mount):
    with pytest.raises(trtdoctor.UsageError, match="--mount"):
        trtdoctor.check(engine, mount=mount)

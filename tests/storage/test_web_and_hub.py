"""What is particular to web servers and to the Hub."""

import base64

import pytest

import trtdoctor
from tests.support.engines import write, write_legacy_engine
from tests.support.reports import errors
from tests.support.stores import HUB_TOKEN, StoreServer
from trtdoctor.storage.backend import without_secrets
from trtdoctor.storage.urls import parse_url
from trtdoctor.storage.view import Storage


def reasons(report):
    return " ".join(skip.reason for result in report.results for skip in result.skipped if skip.blocking)


def test_a_folder_without_an_index_is_read_by_asking_for_each_name(store):
    store.index = False
    write_legacy_engine(store.folder / "legacy", tp=2)
    assert trtdoctor.check(f"{store.url}/web/new", target="tgi:3.3.4", gpu_count=4).verdict == "compatible"
    assert trtdoctor.check(f"{store.url}/web/legacy").verdict == "compatible"
    (store.folder / "new/rank1.engine").unlink()
    (result,) = trtdoctor.check(f"{store.url}/web/new").results
    assert [finding.expected for finding in result.findings] == ["rank1.engine"]


@pytest.mark.parametrize("name", ["config.json", "generation_config.json", "rank3.engine"])
def test_without_an_index_a_refused_file_is_not_called_missing(store, name):
    store.index = False
    store.fault = lambda request: (403, {}, b"") if request.path.endswith(f"/{name}") else None
    assert trtdoctor.check(f"{store.url}/web/new", target="tgi:3.3.4").verdict == "unknown"


def test_a_home_page_is_not_taken_for_an_index(store):
    page = b'<html><a href="about.html">About</a></html>'
    store.fault = lambda request: (200, {"Content-Type": "text/html"}, page) if request.path.endswith("/") else None
    assert trtdoctor.check(f"{store.url}/web/new", target="tgi:3.3.4").verdict == "compatible"


def test_a_server_that_fails_on_folders_still_gives_an_engine(store):
    store.fault = lambda request: (500, {}, b"") if request.path.endswith("/") else None
    assert trtdoctor.check(f"{store.url}/web/new").verdict == "compatible"
    assert "HTTP 500" in reasons(trtdoctor.check(f"{store.url}/web/team"))


def test_an_index_that_leads_in_a_circle_ends(store):
    (store.folder / "team/again").symlink_to(".")
    assert "in a circle" in reasons(trtdoctor.check(f"{store.url}/web/team"))


def test_redirects_are_followed_and_the_token_stays_behind(store):
    with StoreServer(store.folder) as mirror:

        def redirect(request):
            if "/resolve/" in request.path:
                return 302, {"Location": f"{mirror.url}{request.path}?Signature=s3cr3t"}, b""
            return None

        store.fault = redirect
        assert trtdoctor.check("hf://team/store/new").verdict == "compatible"
        assert {headers["Authorization"] for _, headers in store.requests} == {f"Bearer {HUB_TOKEN}"}
        assert {headers["Authorization"] for _, headers in mirror.requests} == {None}
        mirror.fault = lambda request: (500, {}, b"")
        assert "s3cr3t" not in repr(trtdoctor.check("hf://team/store/team/old"))


def test_endless_redirects_end(store):
    store.fault = lambda request: (302, {"Location": request.path}, b"")
    assert "redirected more than" in reasons(trtdoctor.check(f"{store.url}/web/new"))


def test_netrc_gives_the_login(store, tmp_path):
    write(tmp_path / "netrc", "machine 127.0.0.1 login me password secret\n")
    trtdoctor.check(f"{store.url}/web/new")
    expected = "Basic " + base64.b64encode(b"me:secret").decode()
    assert {headers["Authorization"] for _, headers in store.requests} == {expected}


def test_the_proxy_of_the_environment_is_used(store, monkeypatch):
    monkeypatch.setenv("http_proxy", store.url)
    assert trtdoctor.check("http://127.0.0.2:9/web/new").verdict == "compatible"
    assert all(path.startswith("http://127.0.0.2:9/") for path, _ in store.requests)


def test_a_file_that_changes_between_reads_is_unknown(store):
    def replace_it(request):
        if "rank0" in request.path and not request.headers["Range"].startswith("bytes=0-"):
            with (store.folder / "new/rank0.engine").open("ab") as file:
                file.write(b"more")

    store.fault = replace_it
    assert "changed while" in reasons(trtdoctor.check(f"{store.url}/web/new"))


@pytest.mark.parametrize(
    ("status", "code", "reason"),
    [
        (403, "GatedRepo", "is gated"),
        (401, "GatedRepo", "is gated"),
        (401, "", "private"),
        (404, "RepoNotFound", "private"),
    ],
)
@pytest.mark.parametrize("where", ["/tree/", "/resolve/"])
def test_a_gated_or_private_repository_is_unknown(store, status, code, reason, where):
    store.fault = lambda request: (status, {"X-Error-Code": code}, b"") if where in request.path else None
    report = trtdoctor.check("hf://team/store/new", target="tgi:3.3.4")
    assert (report.verdict, reason in reasons(report), "HF_TOKEN" in reasons(report)) == ("unknown", True, True)


def test_a_missing_revision_is_a_usage_error(store):
    store.fault = lambda request: (404, {"X-Error-Code": "RevisionNotFound"}, b"")
    with pytest.raises(trtdoctor.UsageError, match="no such revision"):
        trtdoctor.check("hf://team/store@refs/pr/3/new")
    assert "/tree/refs%2Fpr%2F3?" in store.requests[0][0]


def test_a_listing_without_end_is_unknown(store):
    store.fault = lambda request: (200, {"Link": '<?cursor=1>; rel="next"'}, b"[]")
    assert "did not end" in reasons(trtdoctor.check("hf://team/store"))


def test_a_public_repository_on_the_real_hub(monkeypatch):
    monkeypatch.setenv("TRTDOCTOR_TIMEOUT", "5")
    storage, root = Storage(), "hf://openai-community/gpt2"
    if (entry := storage.stat(root)).kind != "directory":
        pytest.skip(f"the Hub is out of reach: {entry.reason}")
    weights = storage.stat(f"{root}/model.safetensors")
    assert weights.size > 500_000_000
    assert storage.read(weights, 8, 2) == b'{"'
    report = trtdoctor.check(root)
    assert (errors(report), report.results[0].engine.layout) == (["not-an-engine"], "huggingface")


@pytest.mark.parametrize(
    ("url", "parts"),
    [
        ("hf://datasets/a/b@v1/x/y", ("hub", "a/b", "datasets", "v1", "x/y")),
        ("hf://a/b@refs/pr/3/x", ("hub", "a/b", "models", "refs/pr/3", "x")),
        ("https://huggingface.co/a/b/tree/dev/x", ("hub", "a/b", "models", "dev", "x")),
        ("https://huggingface.co/a/b/x", ("hub", "a/b", "models", "main", "x")),
        ("S3://bucket//x/../y/", ("s3", "bucket", None, "main", "y")),
        ("s3://https://minio:9000/bucket/x", ("s3", "bucket", "https://minio:9000", "main", "x")),
        ("s3://minio:9000/bucket", ("s3", "bucket", "http://minio:9000", "main", "")),
        ("as://account/container/x", ("azure", "container", "account", "main", "x")),
        ("abfss://container@account.dfs.core.windows.net/x", ("azure", "container", "account", "main", "x")),
        ("https://account.blob.core.windows.net/container/x", ("azure", "container", "account", "main", "x")),
    ],
)
def test_the_forms_of_a_location(url, parts):
    address = parse_url(url)
    assert (address.kind, address.name, address.owner, address.revision, address.key) == parts
    assert parse_url(address.url) == address


@pytest.mark.parametrize(
    ("text", "clean"),
    [
        ("curl 'https://me:pw@host/a?X-Amz-Signature=1&b=2' fails.", "curl 'https://host/a' fails."),
        ("See https://token@host/a?sig=x.", "See https://host/a."),
        ("s3://id:se/cret@bucket/a", "s3://bucket/a"),
        *[(same, same) for same in ("hf://a/b@main", "abfs://c@a.net/x", "Did you mean s3://a/b?", "s3://h:90/b/x@y")],
    ],
)
def test_secrets_are_cut_from_any_text(text, clean):
    assert without_secrets(text) == clean

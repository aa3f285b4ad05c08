"""Each cloud's usual credentials reach the server. All are dummies, and every endpoint is on loopback."""

import json

import trtdoctor
from tests.support.engines import write


def authorizations(store):
    return {headers["Authorization"] for path, headers in store.requests if path.startswith("/store")}


def test_an_aws_profile_gives_keys_region_and_endpoint(store, tmp_path, monkeypatch):
    write(tmp_path / "aws-credentials", "[ci]\naws_access_key_id = FROMPROFILE\naws_secret_access_key = dummy\n")
    write(tmp_path / "aws-config", "[profile ci]\nregion = eu-north-1\n")
    monkeypatch.setenv("AWS_PROFILE", "ci")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    assert trtdoctor.check("s3://store/new").verdict == "compatible"
    assert all("=FROMPROFILE/" in one and "/eu-north-1/" in one for one in authorizations(store))


def test_a_broken_aws_file_is_unknown_and_is_not_quoted(store, tmp_path, monkeypatch, cli):
    write(tmp_path / "aws-config", "s3cr3t without a section\n")
    write(tmp_path / "aws-credentials", "[default]\naws_access_key_id = A\naws_secret_access_key = dummy\n")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    outcome = cli("check", "s3://store/new", "--format", "json")
    assert (outcome.status, "AWS credentials could not be loaded" in outcome.out) == (3, True)
    assert "s3cr3t" not in outcome.out


def test_a_public_bucket_is_read_unsigned(store, monkeypatch):
    monkeypatch.setenv("AWS_SKIP_SIGNATURE", "true")
    assert trtdoctor.check("s3://store/new").verdict == "compatible"
    assert authorizations(store) == {None}


def test_a_bucket_in_another_region_is_followed(store):
    def only_in_stockholm(request):
        if "/eu-north-1/" in request.headers.get("Authorization", ""):
            return None
        return 301, {"x-amz-bucket-region": "eu-north-1"}, b""

    store.fault = only_in_stockholm
    assert trtdoctor.check("s3://store/new").verdict == "compatible"


def test_tritons_form_names_the_s3_server(store, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:9")
    assert trtdoctor.check(f"s3://{store.url}/store/new").verdict == "compatible"


def test_a_plan_is_read_without_the_right_to_list(store):
    store.fault = lambda request: (403, {}, b"") if "list-type" in request.path else None
    assert trtdoctor.check("s3://store/new/rank0.engine").verdict == "compatible"


def test_google_workload_identity_federation(store, tmp_path, monkeypatch):
    login = {
        "type": "external_account",
        "audience": "dummy",
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "token_url": f"{store.url}/token",
        "credential_source": {"file": str(write(tmp_path / "jwt", "dummy"))},
    }
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(write(tmp_path / "google.json", login)))
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "dummy")
    monkeypatch.setenv("GOOGLE_BASE_URL", store.url)
    monkeypatch.delenv("GOOGLE_SERVICE_ACCOUNT_KEY")
    token = json.dumps({"access_token": "granted", "expires_in": 3600}).encode()
    store.fault = lambda request: (200, {}, token) if request.path == "/token" else None
    assert trtdoctor.check("gs://store/new").verdict == "compatible"
    assert authorizations(store) == {"Bearer granted"}

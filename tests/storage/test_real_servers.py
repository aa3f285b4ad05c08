"""Against servers that others wrote, on loopback: moto for S3, Azurite, nginx and Python's own."""

import base64
import functools
import hashlib
import hmac
import logging
import shutil
import socket
import subprocess
import threading
import time
from collections import Counter
from contextlib import contextmanager
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote

import pytest
import urllib3

import trtdoctor
from tests.support.engines import write, write_engine

LIMIT = 64 << 10
EXPECTED = [("a b/new", "compatible"), ("old", "incompatible")]


@pytest.fixture
def folder(tmp_path):
    write_engine(tmp_path / "files/a b/new", tp=2, plan={"weights_size": 2 << 20})
    write_engine(tmp_path / "files/old", "0.16.0")
    return tmp_path / "files"


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def verdicts(url, root=None):
    results = trtdoctor.check(url, target="tgi:3.3.4").results
    return [(result.path.removeprefix(f"{root or url}/").replace("%20", " "), result.verdict) for result in results]


def needs(program):
    return pytest.mark.skipif(shutil.which(program) is None, reason=f"{program} is not installed")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def running(argv, port):
    with subprocess.Popen(argv, stdout=subprocess.DEVNULL) as process:
        try:
            for _ in range(1200):
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0 or process.poll() is not None:
                        break
                time.sleep(0.05)
            yield
        finally:
            process.terminate()


@contextmanager
def serving(server):
    threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.server_port}"
    finally:
        server.shutdown()
        server.server_close()


def test_s3_on_moto(folder, use_endpoint, monkeypatch):
    import boto3
    from moto.server import create_backend_app
    from werkzeug.serving import make_server

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    moto, sent = create_backend_app("s3"), Counter()

    def counting(environ, start_response):
        body = b"".join(moto(environ, start_response))
        sent[environ["PATH_INFO"]] += len(body)
        return [body]

    with serving(make_server("127.0.0.1", 0, counting, threaded=True)) as url:
        use_endpoint(url)
        client = boto3.client("s3", region_name="us-east-1")
        client.create_bucket(Bucket="engines")
        for name, data in (files_in(folder) | {"old/": b"", "empty/": b""}).items():
            client.put_object(Bucket="engines", Key=name, Body=data)
        assert verdicts("s3://engines") == EXPECTED
        plans = [size for name, size in sent.items() if name.endswith(".engine")]
        assert len(plans) == 3
        assert 0 < min(plans) <= max(plans) <= LIMIT

        signed = client.generate_presigned_url("get_object", {"Bucket": "engines", "Key": "old/rank0.engine"})
        (engine,) = trtdoctor.inspect(signed).engines
        assert (engine.path, engine.plans[0].tensorrt) == (f"{url}/engines/old/rank0.engine", "10.7.0.23")

        monkeypatch.setenv("MOTO_S3_DEFAULT_MAX_KEYS", "1")
        assert verdicts("s3://engines") == EXPECTED
        with pytest.raises(trtdoctor.UsageError, match="no such bucket"):
            trtdoctor.check("s3://absent/old")


@needs("azurite-blob")
def test_azure_on_azurite(folder, use_endpoint, monkeypatch):
    from obstore.store import AzureStore

    port, key = free_port(), base64.b64encode(b"dummy").decode()
    endpoint = f"http://127.0.0.1:{port}/account"
    use_endpoint(endpoint)
    monkeypatch.setenv("AZURITE_ACCOUNTS", f"account:{key}")
    options = ["--silent", "--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck"]
    with running(["azurite-blob", "--blobHost", "127.0.0.1", "--blobPort", str(port), *options], port):
        fields = ("account", "rlc", "b", "sco", "", "2099-01-01T00:00:00Z", "", "", "2019-12-12", "")
        signature = base64.b64encode(hmac.digest(b"dummy", "\n".join(fields).encode(), hashlib.sha256)).decode()
        sas = f"sv=2019-12-12&ss=b&srt=sco&sp=rlc&se=2099-01-01T00:00:00Z&sig={quote(signature, safe='')}"
        assert urllib3.request("PUT", f"{endpoint}/engines?restype=container&{sas}").status == 201
        uploader = AzureStore("engines", account_name="account", client_options={"allow_http": True})
        for name, data in files_in(folder).items():
            uploader.put(name, data)
        for root in ("as://account/engines", "abfss://engines@account.dfs.core.windows.net"):
            assert verdicts(root) == EXPECTED

        monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_KEY", base64.b64encode(b"wrong").decode())
        (refused,) = trtdoctor.check("as://account/engines").results
        assert (refused.verdict, "access was denied" in refused.skipped[0].reason) == ("unknown", True)
        assert verdicts(f"as://account/engines?{sas}", "as://account/engines") == EXPECTED
        connection = f"AccountName=account;AccountKey={key};BlobEndpoint={endpoint}"
        monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", connection)
        assert verdicts("az://engines") == EXPECTED


@needs("nginx")
@needs("openssl")
def test_https_on_nginx(folder, tmp_path, use_endpoint, monkeypatch):
    port = free_port()
    url, certificate = f"https://127.0.0.1:{port}", tmp_path / "certificate.pem"
    use_endpoint(url)
    make = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2", "-subj", "/CN=test"]
    make += ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", tmp_path / "key.pem", "-out", certificate]
    make += ["-addext", "basicConstraints=critical,CA:FALSE"]
    subprocess.run(make, check=True, capture_output=True)
    scratch = " ".join(f"{kind}_temp_path temp;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    config = f"""daemon off; master_process off; pid nginx.pid; events {{}}
        http {{ log_format sent '$body_bytes_sent $uri'; access_log sent.log sent; {scratch}
          default_type application/octet-stream;
          server {{ listen 127.0.0.1:{port} ssl; ssl_certificate certificate.pem; ssl_certificate_key key.pem;
            root files; autoindex on; location /unlisted/ {{ alias files/; autoindex off; }} }} }}"""
    with running(["nginx", "-p", tmp_path, "-e", "stderr", "-c", write(tmp_path / "nginx.conf", config)], port):
        assert "certificate is not trusted" in trtdoctor.check(url).results[0].skipped[0].reason
        for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert verdicts(url) == EXPECTED
        assert trtdoctor.check(f"s3://{url}/old/rank0.engine").verdict == "compatible"  # obstore trusts it too
        assert verdicts(f"{url}/unlisted/a b/new", f"{url}/unlisted") == EXPECTED[:1]
    sent = Counter()
    for size, _, name in (line.partition(" ") for line in (tmp_path / "sent.log").read_text().splitlines()):
        sent[name] += int(size)
    assert 0 < sent["/a b/new/rank1.engine"] <= max(sent.values()) <= LIMIT


def test_pythons_own_server_ignores_ranges(folder, use_endpoint, cli):
    with serving(
        ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=folder))
    ) as url:
        use_endpoint(url)
        outcome = cli("check", url, "--format", "json")
    assert outcome.status == 3
    plans = [plan for result in outcome.json()["results"] for plan in result["engine"]["plans"]]
    assert ["ignores range requests" in plan["problem"] for plan in plans] == [True] * 3

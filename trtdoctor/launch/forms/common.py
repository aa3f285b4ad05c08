"""What the script and the Compose file share, as both end in Docker."""

from trtdoctor.launch.server import OWN_FILES, PORT, Placement, Server
from trtdoctor.launch.volumes import Volume
from trtdoctor.rules.hardware import needs_gpu
from trtdoctor.wording import counted

# Loading a large engine or downloading its weights takes this long before a probe may give up.
START_SECONDS = 1800
PROBE_SECONDS = 10
ULIMITS = {"memlock": -1, "stack": 64 << 20}


def headline(placement: Placement) -> str:
    job, gpu = placement.job, placement.job.case.deployment.gpu
    kind = gpu.name if gpu else needs_gpu(job.case) if placement.runs_engine else None
    return f"{placement.server.title} on {counted(placement.server.gpus, 'GPU')}" + (f": {kind}." if kind else ".")


def bind_mounts(placement: Placement) -> list[Volume]:
    files = placement.server.files
    tops = dict.fromkeys(name.partition("/")[0] for name in files)
    return [*placement.volumes, *(Volume(f"{OWN_FILES}/{top}", top, top in files) for top in tops)]


def published_ports(placement: Placement) -> list[str]:
    address = placement.job.request.address
    return [f"{address.bound(offset)}:{PORT + offset}" for offset in range(len(placement.server.ports))]


def probe(server: Server) -> list[str]:
    """Python, as not every image has curl; http.client, as urllib would obey a proxy variable."""
    code = (
        "import http.client as h, sys; c = h.HTTPConnection(sys.argv[1]); "
        "c.request(*sys.argv[2:]); sys.exit(c.getresponse().status != 200)"
    )
    return ["python3", "-c", code, f"127.0.0.1:{PORT}", "GET", server.ready_path]

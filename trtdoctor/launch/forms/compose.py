"""A Compose file."""

import os

from trtdoctor.launch.forms import common
from trtdoctor.launch.server import Placement
from trtdoctor.launch.shell import comment
from trtdoctor.launch.yaml_text import to_yaml


def _literal(text: str) -> str:
    return text.replace("$", "$$")


def compose_file(placement: Placement) -> str:
    server = placement.server
    volumes: list[object] = [
        {
            "type": "bind",
            "source": _literal(os.path.join(".", volume.outside)),
            "target": _literal(volume.inside),
            "read_only": True,
        }
        for volume in common.bind_mounts(placement)
    ]
    gpus = {"driver": "nvidia", "count": server.gpus, "capabilities": ["gpu"]}
    service = {
        "image": _literal(server.image),
        "init": True,
        "entrypoint": server.entrypoint and [server.entrypoint],
        "command": [_literal(argument) for argument in server.arguments],
        # Compose takes a variable without a value from its own environment.
        "environment": [*(_literal(f"{name}={value}") for name, value in server.environment.items()), *server.secrets],
        "ports": common.published_ports(placement),
        "volumes": volumes + ([f"cache:{server.cache}"] if server.cache else []),
        "shm_size": f"{server.shared_memory_gib}g",
        "ulimits": common.ULIMITS,
        "deploy": {"resources": {"reservations": {"devices": [gpus]}}},
        "healthcheck": {
            "test": ["CMD", *common.probe(server)],
            "interval": f"{common.PROBE_SECONDS}s",
            "start_period": f"{common.START_SECONDS}s",
        },
    }
    services = {"llm": {key: value for key, value in service.items() if value}}
    content: dict[str, object] = {"name": placement.name, "services": services}
    content |= {"volumes": {"cache": {}}} if server.cache else {}
    return comment(common.headline(placement)) + to_yaml(content)

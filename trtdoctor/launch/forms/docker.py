"""A script around `docker run`."""

import os
from collections.abc import Iterator

from trtdoctor.errors import UsageError
from trtdoctor.launch.forms import common
from trtdoctor.launch.server import Placement
from trtdoctor.launch.shell import continued, script
from trtdoctor.launch.volumes import Volume


def docker_script(placement: Placement) -> str:
    secrets = [f"{name} is passed on from the environment, if it is set." for name in placement.server.secrets]
    return script([common.headline(placement), *secrets], continued(_rows(placement)))


def _rows(placement: Placement) -> Iterator[tuple[str, ...]]:
    server = placement.server
    yield "docker", "run", "--rm", "--init", "--name", placement.name
    yield "--gpus", str(server.gpus), "--shm-size", f"{server.shared_memory_gib}g"
    yield tuple(word for name, limit in common.ULIMITS.items() for word in ("--ulimit", f"{name}={limit}"))
    yield from (("--publish", port) for port in common.published_ports(placement))
    yield from (mount_option(volume, placement.folder) for volume in common.bind_mounts(placement))
    if server.cache:
        yield "--volume", f"{placement.name}-cache:{server.cache}"
    yield from (("--env", f"{name}={value}") for name, value in server.environment.items())
    yield from (("--env", name) for name in server.secrets)
    yield "--health-cmd", " ".join(f'"{word}"' if " " in word else word for word in common.probe(server))
    yield "--health-interval", f"{common.PROBE_SECONDS}s", "--health-start-period", f"{common.START_SECONDS}s"
    if server.entrypoint:
        yield "--entrypoint", server.entrypoint
    yield (server.image,)
    yield from ((argument,) for argument in server.arguments)


def mount_option(volume: Volume, folder: str) -> tuple[str, str]:
    """--mount, because --volume makes an empty folder of a path that is gone and cannot take a colon."""
    paths = os.path.join(folder, volume.outside), volume.inside
    # Docker reads --mount as CSV, which drops a carriage return, and it refuses white space at a value's end.
    is_changed = any("\r" in path or path != path.strip() for path in paths)
    if ":" not in "".join(paths) and (is_changed or any(_csv_field(path) != path for path in paths)):
        return "--volume", ":".join((*paths, "ro"))
    if is_changed:
        raise UsageError(f"docker run cannot mount {paths[0]!r}. Rename it, or use --as compose.")
    return "--mount", ",".join(map(_csv_field, ("type=bind", f"source={paths[0]}", f"target={paths[1]}", "readonly")))


def _csv_field(text: str) -> str:
    return '"' + text.replace('"', '""') + '"' if set(text) & set(',"\n') else text

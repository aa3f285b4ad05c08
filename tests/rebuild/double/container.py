"""A stand-in for docker and podman. It runs the command here, if all that it names is mounted."""

import csv
import json
import os
import subprocess
import sys
from pathlib import Path

from tests.rebuild.double.builder import Parser, refuse_if, state


def run(argv, home, now):
    parser = Parser(allow_abbrev=False)
    for flag in ("--rm", "--init", "--interactive"):
        parser.add_argument(flag, action="store_true")
    for flag in ("--name", "--ipc", "--user", "--userns", "--workdir", "--gpus", "--device", "--security-opt"):
        parser.add_argument(flag)
    for flag in ("--mount", "--env"):
        parser.add_argument(flag, action="append", default=[])
    parser.add_argument("image")
    parser.add_argument("command", nargs="...")
    given = parser.parse_args(argv)
    refuse_if(given.image != now["image"], f"no image {given.image}")
    refuse_if(not (given.device if Path(sys.argv[0]).name == "podman" else given.gpus), "no GPU was asked for")
    mounts = [dict(field.partition("=")[::2] for field in next(csv.reader([text]))) for text in given.mount]
    refuse_if(not all(os.path.exists(mount["source"]) for mount in mounts), "a bind source does not exist")
    for word in (word for word in given.command if word.startswith("/") and not word.startswith("/app/")):
        for path in (Path(word), *(file.resolve() for file in Path(word).glob("*"))):
            refuse_if(not any(path.is_relative_to(mount["target"]) for mount in mounts), f"{path} is not mounted")
    environment = {"DOUBLE": os.environ["DOUBLE"], "PATH": f"{now['environment']}/bin:/usr/bin:/bin"}
    for name, equals, value in (text.partition("=") for text in given.env):
        environment |= {name: value} if equals else {name: os.environ[name]} if name in os.environ else {}
    container = home / "containers" / (given.name or "unnamed")
    container.touch()
    command = [f"{home}{word}" if word.startswith("/app/") else word for word in given.command]
    done = subprocess.run(command, env=environment, cwd=given.workdir, stdout=subprocess.PIPE, text=True)
    print(done.stdout.replace(f"{home}/app/", "/app/"), end="")
    container.unlink()
    return done.returncode


def main():
    now, home, (verb, *argv) = state(), Path(os.environ["DOUBLE"]).parent, sys.argv[1:]
    with open(home / "calls.jsonl", "a") as file:
        file.write(json.dumps({"tool": f"{Path(sys.argv[0]).name} {verb}", "argv": argv}) + "\n")
    (home / "containers").mkdir(exist_ok=True)
    if verb == "info":
        print("Security Options:\n  rootless" if now.get("rootless") else "Security Options:")
        sys.exit("Cannot connect to the Docker daemon" if now.get("daemon") == "down" else 0)
    if verb == "pull":
        (home / "pulled").touch()
    if verb == "rm":
        (home / "containers" / argv[-1]).unlink(missing_ok=True)
    sys.exit(run(argv, home, now) if verb == "run" else verb == "image" and not (home / "pulled").exists())

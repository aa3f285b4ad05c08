#!/usr/bin/env bash
# docker-compose: the tests compare our reading of Compose files with its `config` command, which needs no daemon.
set -euo pipefail
TOOLS="${TOOLS:-$HOME/.cache/trtdoctor-ci}"
mkdir -p "$TOOLS/bin"
if [ ! -x "$TOOLS/bin/docker-compose" ]; then
  if ! command -v micromamba >/dev/null; then
    echo "micromamba is not installed, so the tests that need docker-compose will be skipped."
    exit 0
  fi
  rm -rf "$TOOLS/docker-compose"
  micromamba create --yes --quiet --prefix "$TOOLS/docker-compose" --override-channels --channel conda-forge docker-compose
  ln -sf "$(find "$TOOLS/docker-compose" -name docker-compose -type f -perm -u+x | head -n 1)" "$TOOLS/bin/docker-compose"
fi
"$TOOLS/bin/docker-compose" version

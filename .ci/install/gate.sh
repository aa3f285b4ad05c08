#!/usr/bin/env bash
# Real servers for the tests of remote storage, and the linters of the GitHub Action.
set -euo pipefail
TOOLS="${TOOLS:-$HOME/.cache/trtdoctor-ci}"
mkdir -p "$TOOLS/bin"
export PATH="$TOOLS/bin:$PATH"

if ! command -v nginx > /dev/null || ! command -v openssl > /dev/null; then
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends nginx-light openssl
fi

if ! command -v actionlint > /dev/null || ! command -v shellcheck > /dev/null; then
  rm -rf "$TOOLS/actionlint"
  micromamba create --quiet --yes --prefix "$TOOLS/actionlint" --override-channels --channel conda-forge actionlint shellcheck
  ln -sf "$TOOLS/actionlint/bin/actionlint" "$TOOLS/actionlint/bin/shellcheck" "$TOOLS/bin/"
fi

if ! command -v azurite-blob > /dev/null; then
  npm install --silent --no-audit --no-fund --ignore-scripts --prefix "$TOOLS/azurite" azurite@3
  ln -sf "$TOOLS/azurite/node_modules/.bin/azurite-blob" "$TOOLS/bin/"
fi

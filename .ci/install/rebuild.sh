#!/usr/bin/env bash
# The tests run shellcheck on the scripts that rebuild emits.
set -euo pipefail
if ! command -v shellcheck >/dev/null; then
  if ! command -v apt-get >/dev/null || [ "$(id -u)" != 0 ]; then
    echo "shellcheck cannot be installed here, so the tests that need it will be skipped."
    exit 0
  fi
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq shellcheck
fi
shellcheck --version

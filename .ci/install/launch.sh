#!/usr/bin/env bash
# The programs that read what `trtdoctor launch` writes. Each is large and pins its own dependencies, so each
# gets an environment of its own under $TOOLS, where tests/launch finds it.
set -euo pipefail
TOOLS="${TOOLS:-$HOME/.cache/trtdoctor-ci}"
mkdir -p "$TOOLS"

install() {
  local folder="$TOOLS/$1"
  shift
  if [ "$(cat "$folder/.ready" 2>/dev/null)" != "$*" ]; then
    "${PYTHON:-python3}" -m venv --clear "$folder"
    "$folder/bin/python" -m pip install --quiet --disable-pip-version-check "$@"
    echo "$*" >"$folder/.ready"
  fi
  echo "$folder: $*"
}

install ray 'ray[serve]==2.49.2' 'protobuf<7'
install triton nvidia-pytriton==0.7.0 'numpy<2'
install genai-perf genai-perf==0.0.16
install aiperf aiperf==0.13.0

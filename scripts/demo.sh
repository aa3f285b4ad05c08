#!/bin/sh
# Three crashes in a row, each named before a GPU is rented. The engines in fixtures/ are synthetic.
set -eu
cd "$(dirname "$0")/../fixtures"

# step TITLE STATUS RULES ARGUMENTS...: fails unless trtdoctor exits with STATUS and names each of RULES.
step() {
  title=$1 wanted=$2 rules=$3
  shift 3
  printf '\n\n### %s\n$ trtdoctor %s\n\n' "$title" "$*"
  trtdoctor "$@" && status=0 || status=$?
  [ "$status" = "$wanted" ] || { echo "demo: exit status $status, not $wanted" >&2; exit 1; }
  for rule in $rules; do
    trtdoctor "$@" --format json | grep -B1 '"severity": "error"' | grep -q "\"$rule\"" ||
      { echo "demo: no $rule error" >&2; exit 1; }
  done
}

step "1. optimum-nvidia's export is for an older TensorRT than TGI 3.3.4 has" 1 tensorrt-version \
  check optimum-export --mount /cache=cache --target tgi:3.3.4

step "2. Rebuilt with trtllm-build, it lacks a file, and the tokenizer's path has a typo" 1 \
  "generation-config tokenizer-path" \
  check built-0.17 --target tgi:3.3.4 --tokenizer models/llama-3.2-3b-instruct

step "3. With both put right, it will load" 0 "" \
  check ready --target tgi:3.3.4 --tokenizer models/Llama-3.2-3B-Instruct --gpu g6.xlarge --driver 570.124.06

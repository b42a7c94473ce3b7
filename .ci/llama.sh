#!/bin/sh
# Prepare llama-server and a small chat model in FOLDER, and print the variables that
# tests/test_llama_server.py reads:
#
#     eval "$(.ci/llama.sh FOLDER)" && pytest tests/test_llama_server.py
#
# What FOLDER already holds is kept. Without micromamba or the converter this prints no variables,
# and the tests skip.
set -eu

folder=$(realpath -m "${1:?usage: llama.sh FOLDER}")
converter="$(dirname "$0")/../../shared/to_gguf.py"
server="$folder/bin/llama-server"
model="$folder/SmolLM2-135M-Instruct.gguf"

skip() {
    echo "llama.sh: skipped, as $1 is missing" >&2
    exit 0
}

[ -f "$model" ] || [ -f "$converter" ] || skip "../shared/to_gguf.py"

if [ ! -x "$server" ]; then
    command -v micromamba >/dev/null || skip micromamba
    micromamba create -y -q -p "$folder" --override-channels -c conda-forge 'llama.cpp=*=cpu*' >&2
fi

if [ ! -f "$model" ]; then
    scratch=$(mktemp -d "$folder/convert.XXXXXX")
    trap 'rm -rf "$scratch"' EXIT
    python3 -m venv "$scratch/venv"
    "$scratch/venv/bin/pip" install -q --no-compile gguf huggingface_hub >&2
    # An inherited timeout above 2**31 ms overflows in httpcore2.
    HF_HUB_ETAG_TIMEOUT=600 "$scratch/venv/bin/hf" download HuggingFaceTB/SmolLM2-135M-Instruct \
        --local-dir "$scratch/weights" \
        config.json tokenizer.json tokenizer_config.json model.safetensors >&2
    "$scratch/venv/bin/python" "$converter" "$scratch/weights" "$scratch/model.gguf" >&2
    mv "$scratch/model.gguf" "$model"
fi

python3 -c 'import shlex, sys; print("export", shlex.join(sys.argv[1:]))' \
    "BBO_LLAMA_SERVER=$server" "BBO_LLAMA_MODEL=$model"

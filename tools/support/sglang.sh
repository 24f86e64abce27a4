# shellcheck shell=bash disable=SC2154
# A real SGLang for tools/test-engines, which runs on the CPU. Source setup.sh and plugins.sh first.

# These would bring gigabytes that only a GPU uses, or another PyTorch.
sglang_alone=(sglang==1.0.1 compressed-tensors==0.18.0 soundfile==0.14.0 tokenizers==0.23.2 torchvision==0.29.2
  transformers==5.19.0 xgrammar==0.2.9)
sglang_needs=(aiohttp anthropic apache-tvm-ffi==0.1.11 blake3 distro easydict einops fastapi gguf interegular IPython
  llguidance loguru meteorjson mistral_common msgspec nvidia-ml-py openai==2.8.0 openai-harmony==0.0.4 orjson
  partial_json_parser pillow prometheus-client protobuf psutil pybase64 pydantic python-multipart pyzmq requests scipy
  sentencepiece setproctitle tiktoken uvicorn uvloop watchfiles xxhash zstandard)

# install_sglang FOLDER: an environment that takes PyTorch from build/venv.
install_sglang() {
  local where='import sysconfig; print(sysconfig.get_path("purelib"))'
  local install=("$1/bin/python" -m pip install --quiet --disable-pip-version-check --no-warn-conflicts)
  "$root/build/venv/bin/python" -m venv "$1"
  "$root/build/venv/bin/python" -c "$where" >"$("$1/bin/python" -c "$where")/pytorch.pth"
  "${install[@]}" --no-deps "${sglang_alone[@]}"
  "${install[@]}" "${sglang_needs[@]}"
}

# Exports PULSEPACK_SGLANG_PLUGIN, the PYTHONPATH that gives a server the plug-in, and PULSEPACK_SGLANG_PYTHON,
# unless that names a Python with SGLang already.
prepare_sglang() {
  local folder=$root/build/sglang wanted="${sglang_alone[*]} ${sglang_needs[*]}"
  install_requirements requirements-torch.txt --no-compile
  write_entry_points "$root/build/sglang-plugins" sglang.srt.plugins
  export PULSEPACK_SGLANG_PLUGIN=$root/build/python:$root/build/sglang-plugins
  if [[ -n ${PULSEPACK_SGLANG_PYTHON:-} ]]; then return; fi
  if [[ ! -e $folder/installed || $(<"$folder/installed") != "$wanted" ]]; then
    say "Installing SGLang in build/sglang, which takes 1 GB."
    install_sglang "$folder" >&2
    echo "$wanted" >"$folder/installed"
  fi
  export PULSEPACK_SGLANG_PYTHON=$folder/bin/python
}

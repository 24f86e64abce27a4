# shellcheck shell=bash disable=SC2154
# A real vLLM for tools/test-engines, with or without a GPU. Source setup.sh and plugins.sh first.

# What vLLM requires and only a GPU uses. It comes to several gigabytes.
vllm_gpu_packages='flashinfer|tilelang|nvidia-|quack-|tokenspeed-|humming-|instanttensor|fastsafetensors'
vllm_gpu_packages+='|PyNvVideoCodec|torchcodec|torchaudio'

has_gpu() { nvidia-smi --list-gpus >/dev/null 2>&1; }

# install_vllm PYTHON
install_vllm() {
  local install=("$1" -m pip install --quiet --disable-pip-version-check --no-compile --no-warn-conflicts)
  local needs=$root/build/vllm-requirements.txt
  "${install[@]}" --no-deps vllm==0.35.0
  "$1" -c 'from importlib.metadata import requires; print(*requires("vllm"), sep="\n")' |
    grep -v 'extra ==' >"$needs"
  if ! has_gpu; then sed -i -E "/^($vllm_gpu_packages)/d" "$needs"; fi
  "${install[@]}" -r "$needs"
}

# Sets $vllm_python, and exports what its servers need. PULSEPACK_VLLM_PYTHON names one that has vLLM already.
prepare_vllm() {
  vllm_python=${PULSEPACK_VLLM_PYTHON:-$root/build/vllm/bin/python}
  if [[ -z ${PULSEPACK_VLLM_PYTHON:-} && ! -e $root/build/vllm/installed ]]; then
    say "Installing vLLM in build/vllm, which takes 7 GB or more."
    python -m venv "$root/build/vllm"
    install_vllm "$vllm_python" >&2
    touch "$root/build/vllm/installed"
  fi
  "$vllm_python" -m pip install --quiet --disable-pip-version-check --no-warn-conflicts \
    ml_dtypes pytest trl==1.20.0 >&2

  local plugins=$root/build/vllm-plugins tests=$root/reference/python/engine_tests
  write_entry_points "$plugins" vllm.general_plugins
  export PYTHONPATH=$root/build/python:$plugins:$tests${PYTHONPATH:+:$PYTHONPATH}
  export VLLM_NO_USAGE_STATS=1 DO_NOT_TRACK=1 HF_HUB_DISABLE_TELEMETRY=1
  export VLLM_HOST_IP=127.0.0.1 GLOO_SOCKET_IFNAME=lo
  # Each server starts three Pythons, which would otherwise compile all that they import.
  export PYTHONDONTWRITEBYTECODE='' PYTHONPYCACHEPREFIX=${PYTHONPYCACHEPREFIX:-$root/build/vllm-bytecode}

  if has_gpu; then return; fi
  say "There is no GPU, so vLLM runs with the operations of ${tests#"$root"/}/vllm_on_cpu."
  printf '%s\n' 'cpu = cpu_operations:install' '[vllm.platform_plugins]' 'cpu_only = cpu_operations:name_platform' \
    >>"$plugins/pulsepack-0.dist-info/entry_points.txt"
  export PYTHONPATH=$PYTHONPATH:$tests/vllm_on_cpu TORCHDYNAMO_DISABLE=1 OMP_NUM_THREADS=1
  # All workers share the machine's cores and memory.
  export VLLM_CPU_OMP_THREADS_BIND=nobind VLLM_CPU_SIM_MULTI_NUMA=0
}

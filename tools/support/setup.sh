# shellcheck shell=bash
# What the scripts in tools/ and .ci/ share: packages, the build folder and the Python environment.
# Sourcing this file moves to the project's root. All that it prints goes to stderr.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd -P)
cd "$root" || exit

say() { printf '%s\n' "$*" >&2; }

die() {
  say "error: $*"
  exit 1
}

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# Debian's packages for a purpose. Of `a|b` either will do, and `a` is the one to install.
packages_for() {
  case $1 in
    build)
      echo g++ cmake ninja-build 'pkg-config|pkgconf' flatbuffers-compiler libflatbuffers-dev libcli11-dev \
        'libcurl4-openssl-dev|libcurl4-gnutls-dev' libfmt-dev libhwy-dev liblz4-dev libpugixml-dev libre2-dev \
        libssl-dev libxxhash-dev libzip-dev libzstd-dev nlohmann-json3-dev
      ;;
    test-build) echo ca-certificates git libgmock-dev libgtest-dev librapidcheck-dev python3-dev python3-venv time ;;
    engines) echo jq ;;
    shells) echo fish zsh ;;
    scale) echo python3 time ;;
    servers) echo curl 'nginx-light|nginx|nginx-core' ;;
    package) echo dpkg-dev file git jq python3-venv ;;
    exports) echo clang ;;
    fuzz) echo clang libclang-rt-dev llvm python3 ;;
    sanitizers) echo clang libclang-rt-dev llvm ;;
    aarch64) echo g++-aarch64-linux-gnu qemu-user ;;
    lint) echo clang-format clang-tidy shellcheck ;;
    *) die "no packages are listed for $1" ;;
  esac
}

is_installed() {
  local names
  IFS='|' read -ra names <<<"$1"
  [[ $'\n'$(dpkg-query -W -f '${db:Status-Status}\n' "${names[@]}" 2>/dev/null) == *$'\n'installed* ]]
}

# Debian starts a server as soon as it is installed, unless policy-rc.d says not to.
apt_install() (
  policy=/usr/sbin/policy-rc.d
  if [[ " $* " == *" nginx-light "* && ! -e $policy ]]; then
    trap 'as_root rm -f "$policy"' EXIT
    printf '#!/bin/sh\nexit 101\n' | as_root tee "$policy" >/dev/null
    as_root chmod +x "$policy"
  fi
  as_root apt-get -qq update || say "Could not refresh the package lists; trying with the old ones."
  as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=120 \
    install --no-install-recommends --no-remove "$@"
  if [[ " $* " == *" nginx-light "* && -d /run/systemd/system ]]; then
    as_root systemctl --quiet disable --now nginx
  fi
)

# install_packages PURPOSE...
install_packages() {
  local purpose package has_apt=true missing=()
  command -v apt-get >/dev/null && command -v dpkg-query >/dev/null || has_apt=false
  for purpose; do
    for package in $(packages_for "$purpose"); do
      [[ " ${missing[*]} " != *" ${package%%|*} "* ]] || continue
      if ! $has_apt || ! is_installed "$package"; then missing+=("${package%%|*}"); fi
    done
  done
  ((${#missing[@]})) || return 0
  if ! $has_apt; then
    say "This is not Debian or Ubuntu. If a step fails, install this system's packages for: ${missing[*]}"
    return
  fi
  say "These packages are missing, and will be installed with apt: ${missing[*]}"
  ((EUID == 0)) || command -v sudo >/dev/null || die "there is no sudo; install them as root, and run this again"
  apt_install "${missing[@]}" >&2
}

# configure programs|tests|lint. A build folder that exists keeps its generator, and its tests if it has them.
configure() {
  local options=(-DCMAKE_BUILD_TYPE=Release) folder=build joined=ON
  # Joined files compile several times faster, but clang-tidy needs each file's flags.
  if [[ $1 == lint ]]; then folder=build/lint joined=OFF; fi
  if [[ ! -f $folder/CMakeCache.txt ]]; then
    options+=(-DPULSEPACK_TESTS=OFF "-DCMAKE_UNITY_BUILD=$joined" -DCMAKE_UNITY_BUILD_BATCH_SIZE=15)
    if command -v ninja >/dev/null; then options+=(-G Ninja); fi
  fi
  if [[ $1 != programs ]]; then
    use_venv
    options+=(-DPULSEPACK_TESTS=ON -DPULSEPACK_PYTHON=ON "-DPython_EXECUTABLE=$root/build/venv/bin/python")
  fi
  if [[ ${CI:-} == true ]]; then options+=(-DPULSEPACK_WERROR=ON); fi
  configure_in $folder "${options[@]}"
}

# configure_variant FOLDER CMAKE_OPTION...: a strict build with tests, for another compiler, machine or sanitizer.
configure_variant() {
  configure_in "$1" -G Ninja -DPULSEPACK_WERROR=ON -DCMAKE_UNITY_BUILD=ON -DCMAKE_UNITY_BUILD_BATCH_SIZE=15 "${@:2}"
}

# configure_in FOLDER CMAKE_OPTION...
configure_in() {
  local options=("${@:2}")
  if command -v ccache >/dev/null; then options+=(-DCMAKE_CXX_COMPILER_LAUNCHER=ccache); fi
  cmake -S . -B "$1" --log-level=WARNING "${options[@]}" >&2
}

# build_in FOLDER TARGET...
build_in() {
  cmake --build "$1" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" --target "${@:2}" >&2
}

# install_requirements FILE [PIP_OPTION...], for a file of tools/support/, unless build/venv has them already.
install_requirements() {
  if cmp -s "tools/support/$1" "build/venv/$1"; then return; fi
  say "Installing the Python packages of tools/support/$1 in build/venv."
  python3 -m venv build/venv >&2
  build/venv/bin/pip install --quiet --disable-pip-version-check -r "tools/support/$1" "${@:2}" >&2
  cp "tools/support/$1" "build/venv/$1"
}

# Makes build/venv if it is absent or out of date, and puts it first on the PATH.
use_venv() {
  install_requirements requirements.txt
  export PATH=$root/build/venv/bin:$PATH
}

# shellcheck shell=bash
# Programs from conda-forge, kept in the user's cache. The script that sources this defines `say`.

rattler_version=0.30.0

# py-rattler is the conda project's own installer library, for machines that have only Python.
install_with_rattler() (
  venv=$(mktemp -d)
  trap 'rm -rf "$venv"' EXIT
  python3 -m venv "$venv" &&
    "$venv/bin/pip" install --quiet --only-binary :all: "py-rattler==$rattler_version" &&
    "$venv/bin/python" - "$@" <<'PYTHON'
import asyncio, os, sys
from rattler import VirtualPackage, install, solve

async def main() -> None:
    records = await solve(["conda-forge"], sys.argv[2:], virtual_packages=VirtualPackage.detect())
    await install(records, sys.argv[1], show_progress=False)

asyncio.run(main())
os._exit(0)  # the library can crash while Python shuts down
PYTHON
)

# install_from_conda PREFIX PACKAGE=VERSION...
install_from_conda() {
  local installer
  say "installing conda-forge's ${*:2} in $1"
  for installer in micromamba mamba conda; do
    if command -v "$installer" >/dev/null; then
      "$installer" create --quiet --yes --prefix "$1" --override-channels -c conda-forge "${@:2}"
      return
    fi
  done
  install_with_rattler "$@"
}

# conda_program PROGRAM PACKAGE VERSION prints the program's path, after installing it if need be.
conda_program() {
  local cache=${XDG_CACHE_HOME:-$HOME/.cache}/pulsepack
  local prefix=$cache/$1-$3
  mkdir -p "$cache" &&
    (flock 9 && { [[ -x $prefix/bin/$1 ]] || install_from_conda "$prefix" "$2=$3"; }) 9>"$cache/install.lock" >&2 &&
    echo "$prefix/bin/$1"
}

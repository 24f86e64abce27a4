# shellcheck shell=bash disable=SC2154
# The engines find plug-ins by entry points, so the build gets those that pyproject.toml gives the wheel.

# write_entry_points FOLDER GROUP: the folder then goes on PYTHONPATH.
write_entry_points() {
  local metadata=$1/pulsepack-0.dist-info
  mkdir -p "$metadata"
  printf 'Name: pulsepack\nVersion: 0\n' >"$metadata/METADATA"
  {
    echo "[$2]"
    grep -A1 -F "entry-points.\"$2\"" "$root/pyproject.toml" | tail -1 | tr -d '"'
  } >"$metadata/entry_points.txt"
}

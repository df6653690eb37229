#!/usr/bin/env bash
# Builds examples/ outside the checkout in both of the ways that a user might: against an installed
# opscope, and with FetchContent from this repository's last commit.
set -euo pipefail
root=$(git rev-parse --show-toplevel)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp -r "$root/examples" "$work"
cd "$work"
export CCACHE_BASEDIR=$work

try() {
  cmake -S examples -B "$1" -G Ninja -DCMAKE_CXX_COMPILER_LAUNCHER="$(command -v ccache)" \
    "${@:2}" >/dev/null
  cmake --build "$1" --target debug_model custom_op | tail -n 20 >"$1.log" || { cat "$1.log" && false; }
  [[ $("$1/custom_op") == "1.5 -1" ]]
  [[ $("$1/debug_model" examples/small_cnn.json) == *"Plain run"* ]]
  echo "examples/ works with $1"
}

cmake --install "$root/build/release" --prefix installed >/dev/null
mv installed moved  # An installation must not depend on where it was made.
moved/bin/opscope run examples/small_cnn.json >/dev/null
try find_package -DCMAKE_PREFIX_PATH="$work/moved"
# This compiles the library again, so it is the quickest build: unoptimised, with no optional part.
try FetchContent -DOPSCOPE_GIT_URL="file://$root" -DOPSCOPE_GIT_TAG="$(git -C "$root" rev-parse HEAD)" \
  -DCMAKE_BUILD_TYPE=None -DOPSCOPE_WITH_CUDA=OFF -DOPSCOPE_WITH_ONEDNN=OFF \
  -DOPSCOPE_WITH_GRPC=OFF

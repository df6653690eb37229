#!/usr/bin/env bash
# Uses the archive and the wheel in dist/, and a pip install of this repository's last commit,
# outside the checkout. Each must run the README's example.
set -euo pipefail
root=$(git rev-parse --show-toplevel)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
mkdir examples
cp "$root/examples/small_cnn.json" examples
sed -n '/^```python$/,/^```$/{/^```/!p}' "$root/README.md" >example.py
unset PYTHONPATH

fail() {
  echo "$1" >&2
  exit 1
}

for wheel in "$root"/dist/*.whl; do
  (($(stat -c %s "$wheel") < 40000000)) || fail "$wheel must stay under 40 MB"
done

mkdir archive
tar -C archive --strip-components=1 -xzf "$root"/dist/opscope-*.tar.gz
archive/bin/opscope profile examples/small_cnn.json --runs 6 >/dev/null
rm -f archive/lib/libopscope_cuda.so  # Which needs NVIDIA's libraries, and theirs.
outside=$(ldd archive/bin/* archive/lib/*.so* | awk '$2 == "=>" {print $1, $3}' | grep -v " $work/" |
  grep -Ev '^lib(c|m|dl|rt|pthread|resolv)\.so' || true)
[[ -z $outside ]] || fail "The archive needs libraries that it lacks: $outside"
cmake -S "$root/examples" -B linked -G Ninja -DCMAKE_PREFIX_PATH="$work/archive" >/dev/null
cmake --build linked --target debug_model >/dev/null
[[ $(linked/debug_model examples/small_cnn.json) == *"Plain run"* ]]
echo "The archive works"

try() {
  python3 -m venv "$1"
  TMPDIR=$work CCACHE_BASEDIR=$work "$1/bin/pip" install --quiet --no-compile "${@:2}"
  [[ $("$1/bin/python" example.py) == *"Plain run"* ]]
  "$1/bin/opscope" run examples/small_cnn.json >/dev/null
  [[ -s $(echo "$1"/lib/*/site-packages/opscope/_core.pyi) ]]
  echo "The README's example works from $1"
}

# pip passes over the files that do not suit its Python.
python3 -m venv chooser
chooser/bin/pip download --quiet --no-index --no-deps --only-binary :all: --find-links "$root/dist" opscope
try wheel opscope-*.whl

# With ./dev's compiler, flags and relative paths, the compile cache has the library already.
export CXX=${CXX:-c++}
export CMAKE_ARGS="-DCMAKE_CXX_COMPILER_LAUNCHER=$(command -v ccache) -DOPSCOPE_WARNINGS_AS_ERRORS=${CI:-OFF}"
try git "git+file://$root@$(git -C "$root" rev-parse HEAD)"

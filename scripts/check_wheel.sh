#!/usr/bin/env bash
# Installs the Python package outside the checkout in both of the ways that a user might: from a wheel,
# which is left in dist/, and from this repository's last commit. Each must run the README's example.
set -euo pipefail
root=$(git rev-parse --show-toplevel)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
mkdir examples
cp "$root/examples/small_cnn.json" examples
sed -n '/^```python$/,/^```$/{/^```/!p}' "$root/README.md" >example.py
# With ./dev's compiler, flags and relative paths, the compile cache has the library already.
export CXX=${CXX:-c++}
export CMAKE_ARGS="-DCMAKE_CXX_COMPILER_LAUNCHER=$(command -v ccache) -DOPSCOPE_WARNINGS_AS_ERRORS=${CI:-OFF}"
unset PYTHONPATH

try() {
  python3 -m venv "$1"
  TMPDIR=$work CCACHE_BASEDIR=$work "$1/bin/pip" install --quiet --no-compile "$2"
  [[ $("$1/bin/python" example.py) == *"Plain run"* ]]
  "$1/bin/opscope" run examples/small_cnn.json >/dev/null
  [[ -s $(echo "$1"/lib/*/site-packages/opscope/_core.pyi) ]]
  echo "The README's example works from $1"
}

rm -rf "$root/dist"
python3 -m venv builder
builder/bin/pip wheel --quiet --no-deps --wheel-dir "$root/dist" "$root"
try wheel "$root"/dist/opscope-*.whl
try git "git+file://$root@$(git -C "$root" rev-parse HEAD)"

#!/usr/bin/env bash
# Leaves in dist/ a manylinux wheel for each of these Pythons, and an archive of the rest. The
# compiler and the libraries are conda-forge's, which need only glibc 2.28.
set -euo pipefail
cd "$(dirname "$0")/.."
pythons=("$@")
(($#)) || pythons=(3.10 3.11 3.12)  # The last has the stable ABI, and so serves later ones.
toolchain=$OPSCOPE_CACHE/conda

command -v micromamba >/dev/null || {
  echo "The portable files are built with micromamba, which is not on the PATH" >&2
  exit 2
}
conda_env() {  # Without ICU, which is 30 MB.
  MAMBA_PINNED_PACKAGES='icu<0.0a0' micromamba create --quiet --yes --override-channels \
    --channel conda-forge --prefix "$@"
}
if ! cmp -s scripts/conda-packages.txt "$toolchain/packages.txt"; then
  conda_env "$toolchain" --file scripts/conda-packages.txt
  cp -r /usr/include/protozero "$toolchain/include"  # Only headers, which conda-forge lacks.
  cp scripts/conda-packages.txt "$toolchain/packages.txt"
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
target=$(uname -m)-conda-linux-gnu
CUDAHOSTCXX=$(command -v g++)  # nvcc does not take a compiler so new.
export CUDAHOSTCXX CXX=$toolchain/bin/$target-g++ PKG_CONFIG=$toolchain/bin/pkg-config
export LDFLAGS=-Wl,-rpath-link,$toolchain/lib
# In the CUDA module, these must come before the system's folders, which that other compiler adds.
folders="-L$toolchain/lib -L$toolchain/$target/sysroot/usr/lib64"
CMAKE_ARGS="-DCMAKE_PREFIX_PATH=$toolchain -DCMAKE_CXX_COMPILER_LAUNCHER=$(command -v ccache) ${CMAKE_ARGS:-}"
# Only the tar reader is linked, which spares a megabyte of other formats.
CMAKE_ARGS+=" -DOPSCOPE_TAR_LIBRARIES=$toolchain/lib/libarchive.a;iconv;z"
export CMAKE_ARGS
rm -rf dist
for version in "${pythons[@]}"; do
  python=$OPSCOPE_CACHE/python-$version/bin/python
  [[ -x $python ]] || conda_env "${python%/bin/*}" "python=$version" pip
  "$python" -m pip install --quiet --root-user-action ignore 'scikit-build-core>=1.0,<2' 'nanobind>=3.1,<4' wheel
  "$python" -m pip wheel --quiet --no-deps --no-build-isolation --wheel-dir "$work/$version" \
    --config-settings build-dir=build/portable --config-settings cmake.args='-U_Python*' \
    --config-settings cmake.define.CMAKE_MODULE_LINKER_FLAGS="$LDFLAGS $folders" .
  "$python" scripts/bundle.py "$work/$version"/*.whl "$toolchain" dist
done
advzip --quiet --recompress --shrink-normal dist/*.whl  # The same format, 5% smaller.
ls -l dist

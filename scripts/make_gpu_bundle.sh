#!/usr/bin/env bash
# Packs the release build, the libraries that it needs, the op cases and the checking scripts into
# build/opscope-gpu-bundle.tar.gz. NVIDIA's libraries and the C library are the target machine's own.
set -euo pipefail
cd "$(dirname "$0")/.."
name=opscope-gpu-bundle
bundle=build/$name
programs=(opscope opscope-run-cases opscope-same-bits opscope-gpu-turns)
[[ -f build/release/lib/libopscope_cuda.so ]] || {
  echo "There is no CUDA back end to pack; it needs CUDA 13 and cuDNN to build." >&2
  exit 3
}

rm -rf "$bundle"
mkdir -p "$bundle"/{bin,libexec,lib}
cp -r tests/cases LICENSE benchmarks/{catalog,networks,turns,gpu_model,gpu_decoder,gpu_check}.py "$bundle"
cp build/release/lib/libopscope_{cuda,tvm}.so "$bundle/lib"
for program in "${programs[@]}"; do
  cp "build/release/bin/$program" "$bundle/libexec"
  # Only our programs see the bundled libraries; PyTorch must keep its own.
  cat >"$bundle/bin/$program" <<'END'
#!/bin/sh
top=$(dirname "$(readlink -f "$0")")/..
LD_LIBRARY_PATH=${OPSCOPE_LIBRARY_PATH:-$top/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}} \
  exec "$top/libexec/$(basename "$0")" "$@"
END
  chmod +x "$bundle/bin/$program"
  ldd "build/release/bin/$program" build/release/lib/libopscope_tvm.so |
    awk '$3 ~ /^\// && $1 !~ /^lib(c|m|dl|rt|pthread)\.so/ {print $1, $3}' |
    while read -r soname path; do cp -L "$path" "$bundle/lib/$soname"; done
done
strip "$bundle"/libexec/* "$bundle"/lib/libopscope*

tar -C build -czf "$bundle.tar.gz" "$name"
bytes=$(stat -c %s "$bundle.tar.gz")
echo "$bundle.tar.gz: $((bytes >> 20)) MiB. Unpack it, and run: python3 $name/gpu_check.py"
((bytes < 50 << 20)) || {
  echo "The bundle must stay under 50 MiB." >&2
  exit 1
}

#!/usr/bin/env bash
# usage: make_sysroot.sh FOLDER ARCHITECTURE PACKAGE...
# Unpacks another architecture's packages, and what they depend on, from this system's apt sources.
# It needs no root, and leaves the system's own packages alone.
set -euo pipefail
root=$1 architecture=$2
shift 2
[[ $(cat "$root/packages.txt" 2>/dev/null) == "$*" ]] && exit
state=$(mktemp -d)
trap 'rm -rf "$state"' EXIT
mkdir -p "$state"/{lists,archives}/partial "$root"
touch "$state/status"
apt=(apt-get -qq -o "APT::Architecture=$architecture" -o "APT::Architectures=$architecture"
  -o "Dir::State=$state" -o "Dir::State::status=$state/status" -o "Dir::Cache=$state"
  -o "APT::Sandbox::User=$(id -un)" -o Debug::NoLocking=1)
"${apt[@]}" update
"${apt[@]}" install --download-only --no-install-recommends -y "$@" >/dev/null
for package in "$state"/archives/*.deb; do dpkg-deb --extract "$package" "$root"; done
find "$root" -type l -lname '/*' | while read -r link; do
  ln -sfnr "$root$(readlink "$link")" "$link"
done
echo "$*" >"$root/packages.txt"

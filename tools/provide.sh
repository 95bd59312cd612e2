# shellcheck shell=bash disable=SC2034
# Sourced by the other tools. Each function makes one thing available, and installs it only if it is missing.
# Downloads go to a folder of their own, except for system packages.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
TOOLS=${PIX2SEQ_TOOLS_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/pix2seq-wgpu-tools}
TARGET=${CARGO_TARGET_DIR:-$ROOT/target}
BINARY=$TARGET/release/pix2seq-wgpu
cd "$ROOT"

has() { command -v "$1" >/dev/null; }
say() { printf '\n== %s\n' "$*" >&2; }
fail() { echo "error: $*" >&2; exit 1; }
locked_version() { grep -A1 "^name = \"$1\"$" Cargo.lock | sed -n 's/version = "\(.*\)"/\1/p'; }
as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }

debian_packages() {
  dpkg -s "$@" >/dev/null 2>&1 && return
  has apt-get || fail "install the equivalents of these Debian packages: $*"
  say "installing $*"
  as_root apt-get update -qq
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >/dev/null
}

# conda_packages NAME PACKAGE...: installs into $TOOLS/NAME.
conda_packages() {
  local folder=$TOOLS/$1
  [ -e "$folder/.complete" ] && return
  has micromamba || fail "micromamba is needed, to install ${*:2} from conda-forge"
  say "installing ${*:2}"
  rm -rf "$folder"
  micromamba create -y -q -p "$folder" -c conda-forge "${@:2}" >&2
  touch "$folder/.complete"
}

use_driver() { export VK_DRIVER_FILES=$1 VK_ICD_FILENAMES=$1; }

# Five times faster than Debian 12's, and it has cooperative matrices.
new_lavapipe() {
  conda_packages lavapipe 'mesa-lavapipe>=26' libvulkan-loader
  mkdir -p "$TOOLS/loader"
  ln -sf "$TOOLS/lavapipe/lib/libvulkan.so.1" "$TOOLS/loader/"
  export LD_LIBRARY_PATH=$TOOLS/loader${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
  use_driver "$(echo "$TOOLS"/lavapipe/share/vulkan/icd.d/lvp_icd*.json)"
}

system_lavapipe() {
  if has dnf; then as_root dnf install -y -q mesa-vulkan-drivers vulkan-loader
  elif has pacman; then as_root pacman -S --needed --noconfirm vulkan-swrast vulkan-icd-loader
  else debian_packages mesa-vulkan-drivers libvulkan1
  fi
  use_driver "$(echo /usr/share/vulkan/icd.d/lvp_icd*.json)"
}

# Its subgroups have four lanes.
swiftshader() {
  debian_packages chromium libvulkan1
  use_driver /usr/lib/chromium/vk_swiftshader_icd.json
}

python_packages() {
  [ -x "$TOOLS/python/bin/pip" ] || python3 -m venv "$TOOLS/python"
  "$TOOLS/python/bin/pip" install -q --disable-pip-version-check "$@"
  export PATH=$TOOLS/python/bin:$PATH
}

node_packages() {
  [ -d tools/browser/node_modules ] || npm ci --silent --prefix tools/browser
}

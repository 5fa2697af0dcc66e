# shellcheck shell=bash
# Installs what a script needs from the distribution, and says so first.

as_root() { if ((EUID == 0)); then "$@"; else sudo "$@"; fi; }

install_packages() {
  command -v apt-get >/dev/null || { echo "please install: $*" >&2; exit 1; }
  echo "installing with apt-get: $*" >&2
  as_root apt-get -qq update || true
  as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=600 \
    install --no-install-recommends "$@" >&2
}

# need_programs PROGRAM[:PACKAGE]...
need_programs() {
  local wanted missing=()
  for wanted; do
    command -v "${wanted%:*}" >/dev/null || missing+=("${wanted#*:}")
  done
  ((${#missing[@]} == 0)) || install_packages "${missing[@]}"
}

need_browser_tools() {
  need_programs node:nodejs npm
  [[ ${CHROMIUM-} ]] || command -v chromium chromium-browser google-chrome >/dev/null || install_packages chromium
  [[ tests/browser/node_modules/.package-lock.json -nt tests/browser/package-lock.json ]] ||
    npm ci --prefix tests/browser --no-audit --no-fund >&2
}

# need_from_service PROGRAM PACKAGE
need_from_service() {
  ! command -v "$1" >/dev/null || return 0
  install_packages "$2"
  # The package starts its service on the host, which nobody asked for.
  [[ ! -d /run/systemd/system ]] || as_root systemctl disable --now "$2.service"
}

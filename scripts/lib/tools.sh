# shellcheck shell=bash
# Installs what a script needs from the distribution, and says so first.

install_packages() {
  local sudo=()
  ((EUID == 0)) || sudo=(sudo)
  command -v apt-get >/dev/null || { echo "please install: $*" >&2; exit 1; }
  echo "installing with apt-get: $*" >&2
  "${sudo[@]}" apt-get -qq update || true
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=600 \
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

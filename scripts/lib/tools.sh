# shellcheck shell=bash source-path=SCRIPTDIR
# Installs what a script needs from the distribution.
source "${BASH_SOURCE[0]%/*}/apt.sh"

install_packages() {
  command -v apt-get >/dev/null || { echo "please install: $*" >&2; exit 1; }
  apt_install "$@"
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

# need_cargo_tool NAME VERSION: puts it on PATH. conda-forge's build saves minutes of compiling.
need_cargo_tool() {
  local prefix=${XDG_CACHE_HOME:-$HOME/.cache}/nodeherd/$1-$2
  PATH=$prefix/bin:$PATH
  [[ -x $prefix/bin/$1 ]] ||
    { command -v micromamba >/dev/null && micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge "$1=$2"; } ||
    cargo install --locked --root "$prefix" --version "$2" "$1"
}

# shellcheck shell=bash
# What the join methods share of apt and dnf.
: "${dir?}" "${root?}"

has() { command -v "$1" >/dev/null; }

# download URL FILE
download() { curl --fail --silent --show-error --location --retry 3 --connect-timeout 10 --output "$2" "$1"; }

apt_get() {
  DEBIAN_FRONTEND=noninteractive apt-get -q -y -o DPkg::Lock::Timeout=300 -o Acquire::Retries=3 \
    -o Dpkg::Use-Pty=0 -o Dpkg::Options::=--force-confold "$@"
}

# Unlike an install, this does not wait for its lock by itself. Its output is left in $apt_said.
apt_update() {
  local deadline=$((SECONDS + 300)) status
  while true; do
    apt_said=$(apt_get update 2>&1) && status=0 || status=$?
    [[ $status != 0 && $apt_said == *'Could not get lock'* && $SECONDS -lt $deadline ]] || break
    sleep 1
  done
  echo "$apt_said"
  return "$status"
}

need_package_manager() {
  has apt-get || has dnf || { echo "error: this image lacks programs that a node needs, and has neither apt-get nor dnf"; return 127; }
}

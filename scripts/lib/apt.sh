# shellcheck shell=bash
# Installs packages on the host: with a person's consent, and without leaving a service enabled.

as_root() { if ((EUID == 0)); then "$@"; else sudo "$@"; fi; }

enabled_units() {
  command -v systemctl >/dev/null || return 0
  { systemctl list-unit-files --state=enabled --no-legend || true; } | cut -d ' ' -f 1 | sort
}

# apt_install ARGUMENT...
apt_install() {
  local before units answer now=() status=0
  echo "installing with apt-get: $*" >&2
  # One broken third-party source fails the update, though the install would work.
  as_root apt-get -qq update >&2 || echo "apt-get update failed; trying the install anyway" >&2
  if [[ -t 0 && -t 2 ]]; then
    apt-get --simulate install --no-install-recommends "$@" | sed -E '/^(Inst|Conf|Remv|Reading|Building) /d' >&2
    read -rp "Change this host's packages so? [y/N] " answer || true
    [[ $answer == [yY]* ]] || { echo "nothing was installed" >&2; exit 1; }
  fi
  before=$(enabled_units)
  as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=600 -o Dpkg::Use-Pty=0 \
    install --no-install-recommends "$@" >&2 || status=$?

  # A package enables and starts its service, such as etcd, which nobody asked for.
  mapfile -t units < <(comm -13 <(echo "$before") <(enabled_units))
  [[ ! -d /run/systemd/system ]] || now=(--now)
  ((${#units[@]} == 0)) || as_root systemctl disable "${now[@]}" "${units[@]}" >&2
  return "$status"
}

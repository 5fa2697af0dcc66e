# shellcheck shell=bash source-path=SCRIPTDIR
# scripts/lab service
source "${BASH_SOURCE[0]%/*}/common.sh"
source "$lib/daemons.sh"
source "$lib/control-plane.sh"
source "$lib/libvirt.sh"

lab_service() {
  [[ $* =~ ^(stop|start)\ (apiserver|libvirtd)$ ]] || bad_usage "service takes stop or start, then apiserver or libvirtd"
  # The recorded pids would name other processes on the host.
  [[ -e /run/nodeherd-lab ]] || die "not inside a lab; try: scripts/lab exec scripts/lab service $*"
  use_lab_environment "$(</run/nodeherd-lab)"
  [[ $2 != libvirtd || -e $NODEHERD_LAB_DIR/node ]] || die "this lab was started with --no-vms"

  if [[ $1 == stop ]]; then
    stop_daemon "$2"
  elif ! daemon_runs "$2"; then
    trap report_dead_daemons EXIT
    "start_$2"
  fi
}

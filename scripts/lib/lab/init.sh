# shellcheck shell=bash source-path=SCRIPTDIR
# init.sh FOLDER COMMAND...: the first process of a lab. Starts the daemons, then COMMAND.
set -euo pipefail
source "${BASH_SOURCE[0]%/*}/common.sh"
source "$lib/daemons.sh"
source "$lib/control-plane.sh"
source "$lib/libvirt.sh"

readonly grace_seconds=10

start_lab() {
  mount -t sysfs sysfs /sys
  mount -t tmpfs -o mode=755 tmpfs /run
  echo "$dir" >/run/nodeherd-lab
  ip link set lo up

  if [[ -e $dir/node ]]; then
    set_up_libvirt
  else
    ip link add virbr0 up type bridge
    ip address add "$bridge_address/24" dev virbr0
  fi
  if [[ -e $dir/mirror ]]; then
    start_daemon mirror "$dir/mirror/busybox" httpd -f -vv -p "$bridge_address:8090" -h "$dir/mirror/www"
  fi
  local file port
  for file in "$dir"/forward/*.port; do
    [[ -e $file ]] || continue
    port=$(basename "$file" .port)
    start_daemon "forward-$port" socat -t 60 "UNIX-LISTEN:$dir/forward/$port.sock,fork" "TCP4:127.0.0.1:$port"
  done
  set_up_control_plane
}

# stop_command [SIGNAL]: passes SIGNAL on, and sees to it that COMMAND ends.
stop_command() {
  if (($#)); then kill -s "$1" "$command_pid" 2>/dev/null || true; fi
  (
    sleep $grace_seconds
    kill -KILL "$command_pid"
  ) &>/dev/null &
}

report() {
  local status=$?
  if ((status != 0)); then report_dead_daemons; fi
}

dir=$1
shift
use_lab_environment "$dir"
trap report EXIT
trap 'exit 130' INT USR1
trap 'exit 143' TERM

start_lab >/dev/null </dev/null
touch "$dir/ready"

env --default-signal=INT,QUIT -- "$@" <&0 &
command_pid=$!
trap 'stop_command' INT
trap 'stop_command INT' USR1
trap 'stop_command TERM' TERM
until is_gone $command_pid; do wait $command_pid 2>/dev/null || true; done
wait $command_pid

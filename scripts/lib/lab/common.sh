# shellcheck shell=bash disable=SC2034
# Constants and helpers that every part uses.
shopt -s inherit_errexit

lib=${BASH_SOURCE[0]%/*}
kubernetes_version=1.34.3
bridge_address=192.168.122.1
lab_prefix=/var/tmp/nodeherd-lab

say() { echo "lab: $*" >&2; }

die() {
  say "$@"
  exit 1
}

bad_usage() {
  say "$* (see scripts/lab --help)"
  exit 2
}

# wait_until SECONDS COMMAND...: fails if COMMAND has not succeeded in that time.
wait_until() {
  local deadline=$((SECONDS + $1))
  until "${@:2}"; do
    ((SECONDS <= deadline)) || return 1
    sleep 0.1
  done
}

is_gone() { ! kill -0 "$1" 2>/dev/null; }

# `run` holds this lock for as long as it lives. Unlike a pid, a lock cannot go stale.
lab_is_running() { [[ -O $1 && -e $1/lock ]] && ! flock --shared --nonblock "$1/lock" true; }

# Prints the host's pid for the first process of the lab in folder $1.
init_pid() { pgrep --parent "$(<"$1/unshare.pid")"; }

# Gives this process the environment of the lab in folder $1.
use_lab_environment() {
  export NODEHERD_LAB_DIR=$1 KUBECONFIG=$1/kubeconfig LIBVIRT_DEFAULT_URI=qemu:///system
  export KUBECACHEDIR=$1/kubectl-cache PATH=$1/bin:$PATH
  unset {http,https,ftp,all,no}_proxy {HTTP,HTTPS,FTP,ALL,NO}_PROXY
}

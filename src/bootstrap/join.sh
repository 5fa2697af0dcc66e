#!/bin/bash
# Joins this machine to the cluster. cloud-init runs it once, after the user's own commands.
#
# All that it has to say goes to one log, which is also copied to the console and sent to nodeherd.
# nodeherd reads two kinds of line: "nodeherd-step: NAME" and "nodeherd-failed: exit=CODE".
set -uo pipefail

# Set by the settings file.
report_url='' report_secret='' report_pin='' machine_id='' detach=false mounts='' node_mac=''
root=${NODEHERD_ROOT-}
dir=${NODEHERD_DIR:-$root/etc/nodeherd}
log=${NODEHERD_LOG:-$root/var/log/nodeherd-join.log}
console=${NODEHERD_CONSOLE:-/dev/console}
unanswered=0

# The log is world-readable, and tools echo tokens and proxy passwords.
say() {
  local line=$1
  [[ $line =~ [a-z0-9]{6}\.[a-z0-9]{16} ]] && line=${line//"${BASH_REMATCH[0]}"/[redacted]}
  [[ $line =~ ://[^/@\ ]+@ ]] && line=${line//"${BASH_REMATCH[0]}"/://[redacted]@}
  printf '%s\n' "$line" >>"$log"
  printf '%s\n' "$line" 2>/dev/null >"$console" || true
}

say_all() {
  local line
  while IFS= read -r line || [[ -n $line ]]; do
    say "$line"
    [[ $line != nodeherd-step:* ]] || report
  done
}

# Sends the whole log, so a lost report costs nothing. A nodeherd out of reach delays the join only twice.
report() {
  [[ -n $report_url ]] && ((unanswered < 2)) || return 0
  tail -c 65536 "$log" | curl --silent --noproxy '*' --connect-timeout 2 --max-time 5 --output /dev/null \
    ${report_pin:+--insecure --pinnedpubkey "$report_pin"} \
    --header @<(printf 'Authorization: Bearer %s' "$report_secret") --data-binary @- "$report_url" ||
    unanswered=$((unanswered + 1))
}

step() {
  say "nodeherd-step: $1"
  report
}

fail() {
  say "nodeherd-failed: exit=$1"
  unanswered=0
  report
  exit 1
}

# Runs a command to its first error, with its output in the log.
must() {
  local cause=$1 status
  shift
  (
    set -e
    "$@"
  ) 2>&1 </dev/null | say_all
  status=${PIPESTATUS[0]}
  ((status == 0)) || { say "$cause"; fail "$status"; }
}

# An image that was not sealed gives all of its clones one machine id.
own_machine_id() {
  echo "$machine_id" >"$root/etc/machine-id"
  [[ -L $root/var/lib/dbus/machine-id ]] || rm -f "$root/var/lib/dbus/machine-id"
  systemctl restart systemd-journald
}

# A pod that started before its folder was mounted would write to the VM's own disk.
await_mounts() {
  local path
  while IFS= read -r path; do
    until [[ -z $path ]] || mountpoint -q "$path"; do
      ((SECONDS < 900)) || { echo "error: nothing is mounted at $path"; return 1; }
      sleep 1
    done
  done <<<"$mounts"
}

# The default route's card is behind NAT or faces the internet, so the cluster uses another.
choose_node_address() {
  [[ -n $node_mac ]] || return 0
  local card address='' deadline=$((SECONDS + 120))
  until [[ -n $address ]]; do
    ((SECONDS < deadline)) || { echo "error: the card $node_mac has no address"; return 1; }
    card=$(ip -brief link | awk -v mac="$node_mac" 'index($3, mac) == 1 { print $1; exit }')
    address=$(ip -4 -brief address | awk -v card="$card" '$1 == card { sub("/.*", "", $3); print $3 }')
    [[ -n $address ]] || sleep 1
  done
  echo "the node's address is $address"
  sed -i "s/@NODE_IP@/$address/g; s/@NODE_CARD@/$card/g" "$dir"/join.*
}

# A cloud's number for the machine is not known when its user data is written.
learn_instance_id() {
  local id
  grep -q @INSTANCE_ID@ "$dir"/join.* || return 0
  id=$(<"$root/var/lib/cloud/data/instance-id")
  [[ $id =~ ^[0-9]+$ ]] || { echo "error: cloud-init's instance id is not a number: $id"; return 1; }
  sed -i "s/@INSTANCE_ID@/$id/g" "$dir"/join.*
}

give_environment() {
  mkdir -p "$root/etc/systemd/system/$1.service.d"
  printf '[Service]\nEnvironmentFile=%s\n' "$dir/environment" >"$root/etc/systemd/system/$1.service.d/nodeherd.conf"
  systemctl daemon-reload
}

show_journal() {
  say "nodeherd: the journal of $1:"
  journalctl --merge --unit "$1" --output cat --no-pager --since "@$2" --lines 400 2>&1 |
    # A kubelet given a bad flag buries the error under its usage text.
    grep -v -E '^(\s|$|Usage:|Flags:)' | tail -n 25 | cut -c 1-600 | say_all
}

main() {
  umask 022
  # shellcheck source=/dev/null
  source "$dir/settings"
  if $detach && [[ -z ${NODEHERD_DETACHED-} ]]; then
    exec systemd-run --no-block --unit nodeherd-join --setenv NODEHERD_DETACHED=1 --setenv HOME=/root /bin/bash "$0"
  fi
  set -a
  # shellcheck source=/dev/null
  source "$dir/environment"
  set +a
  # It has `install_node` and `join`.
  # shellcheck source=/dev/null
  source "$dir/method"
  if declare -F bake >/dev/null; then
    bake
    return
  fi

  step Packages
  must "nodeherd: preparing the system failed" own_machine_id
  must "nodeherd: reading the instance id failed" learn_instance_id
  install_node
  must "nodeherd: waiting for the mounts failed" await_mounts
  must "nodeherd: waiting for the node's network failed" choose_node_address
  [[ ! -e $dir/pre-join ]] || must "nodeherd: the pre_join script failed" "$dir/pre-join"
  touch "$dir/before-join"
  step Preflight
  join
  rm -f "$dir"/join.*
  # A join flushes nothing, so a power cut now would leave the kubelet an empty configuration.
  sync
  [[ ! -e $dir/warm ]] || systemd-run --quiet --no-block --unit nodeherd-warm "$dir/warm"
  say "nodeherd: joined"
  report
}

[[ ${BASH_SOURCE[0]} != "$0" ]] || main

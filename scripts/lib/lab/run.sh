# shellcheck shell=bash source-path=SCRIPTDIR
# scripts/lab run: the part that stays on the host. init.sh is the part inside.
source "${BASH_SOURCE[0]%/*}/common.sh"
source "$lib/setup.sh"

lab_run() {
  local vms=true stock=false arm64=false ports=() port name
  while (($#)); do
    case $1 in
      --no-vms) vms=false ;;
      --stock) stock=true ;;
      --arm64) arm64=true ;;
      --forward)
        shift
        if [[ ! ${1-} =~ ^[1-9][0-9]{0,4}$ ]] || (($1 > 65535)); then bad_usage "--forward needs a port number"; fi
        ports+=("$1")
        ;;
      --) shift; break ;;
      -*) bad_usage "unknown option $1" ;;
      *) break ;;
    esac
    shift
  done
  (($#)) || bad_usage "run needs a command"
  if { $stock || $arm64; } && ! $vms; then bad_usage "--no-vms excludes --stock and --arm64"; fi

  prepare $vms $stock $arm64 >&2 </dev/null
  remove_abandoned_labs

  relays=()
  dir=$(mktemp -d "$lab_prefix.XXXXXX")
  trap clean_up EXIT
  exec 9>"$dir/lock"
  flock 9
  mkdir "$dir"/{logs,pids,forward}
  # The links tell init.sh which parts to start.
  for name in "${!assets[@]}"; do ln -s "${assets[$name]}" "$dir/$name"; done
  for port in "${ports[@]}"; do relay_from_host "$port"; done

  run_namespaces "$@"
}

# Folders stay behind when `run` is killed with SIGKILL.
remove_abandoned_labs() {
  local old
  for old in "$lab_prefix".*; do
    if [[ -O $old && -d $old/logs ]] && ! lab_is_running "$old"; then rm -rf --one-file-system "$old"; fi
  done
}

clean_up() {
  kill "${relays[@]}" 2>/dev/null || true
  rm -rf --one-file-system "$dir"
}

relay_from_host() {
  local log=$dir/logs/host-forward-$1.log
  # Its own session keeps Ctrl-C from closing the port before COMMAND has ended.
  setsid setpriv --pdeathsig TERM socat -d -d -t 60 \
    "TCP4-LISTEN:$1,bind=127.0.0.1,reuseaddr,fork" "UNIX-CONNECT:$dir/forward/$1.sock" &>"$log" 9>&- &
  relays+=($!)
  until grep -qs 'listening on' "$log"; do
    if is_gone $!; then die "cannot forward 127.0.0.1:$1: $(sed -n 's/.* E .*: //p' "$log")"; fi
    sleep 0.05
  done
  touch "$dir/forward/$1.port"
}

run_namespaces() {
  # The kernel kills all that is in the lab when init.sh ends, and init.sh if this script is killed.
  # The shell would start a background job with SIGINT ignored and without its input.
  env --default-signal=INT,QUIT setpriv --pdeathsig KILL \
    unshare --net --mount --pid --fork --kill-child --mount-proc \
    bash "$lib/init.sh" "$dir" "$@" <&0 9>&- &
  unshare_pid=$!
  echo $unshare_pid >"$dir/unshare.pid"
  trap 'signal_init INT' INT
  trap 'signal_init TERM' TERM HUP

  # A trapped signal also ends `wait`, so the status counts only once the process has gone.
  until is_gone $unshare_pid; do wait $unshare_pid || true; done
  wait $unshare_pid
}

signal_init() {
  # USR1 asks for SIGINT to be passed on. In a terminal's foreground COMMAND has had the Ctrl-C
  # already, and many programs take a second one as an order to abort.
  local signal=$1 stat pid
  read -ra stat </proc/$$/stat
  if [[ $signal == INT && ${stat[4]} != "${stat[7]}" ]]; then signal=USR1; fi
  if pid=$(init_pid "$dir"); then kill -s "$signal" "$pid" 2>/dev/null || true; fi
}

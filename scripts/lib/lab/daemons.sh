# shellcheck shell=bash source-path=SCRIPTDIR
# Starts, stops and watches the daemons of the lab that this process is in.
source "${BASH_SOURCE[0]%/*}/common.sh"

# start_daemon NAME COMMAND...
start_daemon() {
  # Its own session keeps Ctrl-C from reaching it before COMMAND has ended.
  setsid "${@:2}" &>>"$NODEHERD_LAB_DIR/logs/$1.log" </dev/null &
  echo $! >"$NODEHERD_LAB_DIR/pids/$1"
  disown
}

daemon_runs() {
  local file=$NODEHERD_LAB_DIR/pids/$1
  [[ -e $file ]] && ! is_gone "$(<"$file")"
}

# await_daemon NAME COMMAND...: waits until COMMAND succeeds.
await_daemon() {
  wait_until 120 answers_or_died "$@" && daemon_runs "$1" && return
  if daemon_runs "$1"; then show_log "$1" "does not answer"; fi
  die "$1 did not start"
}

answers_or_died() { "${@:2}" &>/dev/null || ! daemon_runs "$1"; }

stop_daemon() {
  local file=$NODEHERD_LAB_DIR/pids/$1 pid
  if daemon_runs "$1"; then
    pid=$(<"$file")
    kill "$pid"
    # The API server would wait a minute for open watches.
    wait_until 2 is_gone "$pid" || kill -KILL "$pid" 2>/dev/null || true
    wait_until 30 is_gone "$pid" || die "$1 did not stop"
  fi
  rm -f "$file" # It was stopped, so it must not be reported as dead.
}

report_dead_daemons() {
  local file
  for file in "$NODEHERD_LAB_DIR"/pids/*; do
    if [[ -e $file ]] && ! daemon_runs "${file##*/}"; then show_log "${file##*/}" died; fi
  done
}

show_log() {
  say "$1 $2; its log ends:"
  tail -n 20 "$NODEHERD_LAB_DIR/logs/$1.log" >&2
}

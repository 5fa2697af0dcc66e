# shellcheck shell=bash source-path=SCRIPTDIR
# scripts/lab exec
source "${BASH_SOURCE[0]%/*}/common.sh"

lab_exec() {
  if [[ ${1-} == -- ]]; then shift; fi
  (($#)) || bad_usage "exec needs a command"
  # A lab sees neither the processes of other labs nor its own pid on the host.
  [[ ! -e /run/nodeherd-lab ]] || exec "$@"

  local dir=${NODEHERD_LAB_DIR:-$(newest_lab)} pid
  [[ $dir ]] || die "no lab is running"
  until [[ -e $dir/ready ]] || ! lab_is_running "$dir"; do sleep 0.1; done
  lab_is_running "$dir" || die "no lab is running in $dir"
  pid=$(init_pid "$dir")
  use_lab_environment "$dir"
  exec nsenter --target "$pid" --net --mount --pid env --chdir="$PWD" -- "$@"
}

newest_lab() {
  local dir newest=
  for dir in "$lab_prefix".*; do
    if lab_is_running "$dir" && [[ -z $newest || $dir/lock -nt $newest/lock ]]; then newest=$dir; fi
  done
  echo "$newest"
}

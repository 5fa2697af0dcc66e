# shellcheck shell=bash
# The join script's steps for the user's own command.
: "${dir?}"

install_node() { :; }

run_script() {
  set -a
  # shellcheck source=/dev/null
  source "$dir/join.env"
  "$dir/script"
}

join() { must "nodeherd: the join_script failed" run_script; }

# shellcheck shell=bash
# Lets a recipe run the programs of another architecture.

# run_programs_of ARCH
run_programs_of() {
  local rules=/proc/sys/fs/binfmt_misc
  [[ $1 == arm64 ]] || return 0
  mount -t binfmt_misc binfmt_misc $rules
  [[ -e $rules/qemu-aarch64 ]] || cat /usr/lib/binfmt.d/qemu-aarch64.conf >$rules/register
}

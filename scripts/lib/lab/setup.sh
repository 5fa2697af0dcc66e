# shellcheck shell=bash source-path=SCRIPTDIR
# scripts/lab setup
source "${BASH_SOURCE[0]%/*}/common.sh"
source "$lib/packages.sh"
source "$lib/cache.sh"

# The cached files and folders that a lab needs, by the name that they have in its folder.
declare -A assets

# prepare VMS STOCK ARM64: each is true or false. Fills `assets`.
prepare() {
  install_packages "$@"
  assets[bin]=$(cached kubernetes)
  $1 || return 0

  local debian debs sleep_image image=(build/{image,fast-boot,foreign}.sh guest/{base,initrd-init,syslinux.cfg})
  debian=$(cached debian build/foreign.sh -- amd64)
  debs=$(cached kubernetes-debs guest/debs -- "$debian" "${assets[bin]}")
  sleep_image=$(cached sleep-image -- "$debian")
  assets[node]=$(cached node "${image[@]}" guest/node guest/cni.conflist -- "$debian" "$debs" "$sleep_image")
  if $3; then
    assets[arm64]=$(cached stock "${image[@]}" -- "$(cached debian build/foreign.sh -- arm64)" arm64)
  fi
  $2 || return 0

  assets[stock]=$(cached stock "${image[@]}" -- "$debian" amd64)
  # shellcheck disable=SC2034 # Read by run.sh.
  assets[mirror]=$(cached mirror guest/cni.conflist -- "$debian" "$debs" "$sleep_image")
}

lab_setup() {
  case $* in
    "") prepare true false false ;;
    --stock) prepare true true false ;;
    *) bad_usage "setup takes only --stock" ;;
  esac
  say "ready, in $cache"
}

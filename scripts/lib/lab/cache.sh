# shellcheck shell=bash source-path=SCRIPTDIR
# Build results, kept under a hash of their recipe.
source "${BASH_SOURCE[0]%/*}/common.sh"

cache=$(realpath -m "${NODEHERD_LAB_CACHE:-/var/cache/nodeherd-lab}")

# cached NAME [FILE...] [-- INPUT...]: prints the folder that `build/NAME.sh INPUT...` fills,
# running it first if need be. FILEs are the other files and folders that the recipe reads.
cached() {
  local name=$1 files=("build/$1.sh") key
  shift
  while (($#)) && [[ $1 != -- ]]; do
    files+=("$1")
    shift
  done
  shift $(($# > 0))
  key=$(
    cd "$lib" || exit
    find "${files[@]}" -type f -exec sha256sum {} + | LC_ALL=C sort
    echo "$kubernetes_version" "${@##*/}"
  )
  local entry
  entry=$cache/$name-$(sha256sum <<<"$key" | cut -c-12)
  [[ -d $entry ]] || build_entry "$name" "$entry" "$@" >&2
  touch "$entry"
  echo "$entry"
}

build_entry() (
  local name=$1 entry=$2 partial=$cache/$1.partial log=$cache/$1.log
  umask 022
  mkdir -p "$cache"
  exec 8>"$cache/lock"
  flock 8
  [[ ! -d $entry ]] || return 0 # Another process built it while we waited.

  say "building $name (log: $log)"
  rm -rf --one-file-system "$partial"
  mkdir -p "$partial/out"
  # Private namespaces, so that an interrupted recipe leaves no mount or process behind.
  if ! LC_ALL=C.UTF-8 unshare --mount --pid --fork --kill-child --mount-proc --wd "$partial" \
    bash -c 'trap "exit 130" INT TERM; bash "$@" & wait $!' - "$lib/build/$name.sh" "${@:3}" \
    >"$log" 2>&1 </dev/null 8>&-; then
    tail -n 30 "$log"
    die "could not build $name"
  fi
  sync --file-system "$partial"
  mv -T "$partial/out" "$entry"
  rm -rf --one-file-system "$partial"
  # Other checkouts may still use other recipes, so only those left unused go.
  find "$cache" -maxdepth 1 -type d -name "$name-????????????" -mtime +7 -exec rm -rf {} +
)

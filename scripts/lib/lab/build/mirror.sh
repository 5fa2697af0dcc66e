# shellcheck shell=bash source-path=SCRIPTDIR
# Recipe: the files that guests of stock.qcow2 download, and a web server for them.
set -euo pipefail
source "${BASH_SOURCE[0]%/*}/../common.sh"
debian=$1 debs=$2 sleep_image=$3

# flat_repository FOLDER DEB...
flat_repository() {
  mkdir -p "$1/amd64"
  ln -t "$1/amd64" "${@:2}"
  (cd "$1" && apt-ftparchive packages amd64 >Packages && gzip --keep Packages)
  (cd "$1" && apt-ftparchive release .) >Release
  mv Release "$1"
}

flat_repository out/www/debian "$debian"/runtime/*.deb

k8s=out/www/k8s/core:/stable:/v${kubernetes_version%.*}/deb
flat_repository "$k8s" "$debs"/*.deb
# A throw-away key, in a folder whose path is short enough for the socket of gpg-agent.
GNUPGHOME=$(mktemp -d)
export GNUPGHOME
trap 'rm -rf "$GNUPGHOME"' EXIT
gpg --batch --passphrase '' --quick-generate-key 'nodeherd lab <lab@lab.local>' rsa2048 sign never
gpg --batch --armor --export --output "$k8s/Release.key"
gpg --batch --clearsign --output "$k8s/InRelease" "$k8s/Release"
gpg --batch --armor --detach-sign --output "$k8s/Release.gpg" "$k8s/Release"

install -m644 -t out/www "$lib/guest/cni.conflist" "$sleep_image/sleep.tar"
install -t out "$debian/busybox"

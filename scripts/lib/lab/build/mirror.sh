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
# As on pkgs.k8s.io, this version's copy of the key has expired, and only the next version has the renewed one.
gpg --batch --passphrase '' --faked-system-time 20200101T000000 \
  --quick-generate-key 'nodeherd lab <lab@lab.local>' rsa2048 sign 1d
gpg --batch --armor --export --output "$k8s/Release.key"
gpg --batch --quick-set-expire "$(gpg --list-keys --with-colons | awk -F : '$1 == "fpr" { print $10 }')" never
IFS=. read -r _ minor _ <<<"$kubernetes_version"
next=${k8s/v1.$minor/v1.$((minor + 1))}
mkdir -p "$next"
gpg --batch --armor --export --output "$next/Release.key"
gpg --batch --clearsign --output "$k8s/InRelease" "$k8s/Release"
gpg --batch --armor --detach-sign --output "$k8s/Release.gpg" "$k8s/Release"

install -m644 -t out/www "$lib/guest/cni.conflist" "$sleep_image/sleep.tar"
install -t out "$debian/busybox"

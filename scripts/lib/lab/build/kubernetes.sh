# shellcheck shell=bash source-path=SCRIPTDIR
# Recipe: the Kubernetes programs.
set -euo pipefail
source "${BASH_SOURCE[0]%/*}/../common.sh"

programs=(kube-apiserver kube-controller-manager kube-scheduler kubeadm kubectl kubelet)

if command -v micromamba >/dev/null; then
  micromamba create --yes --quiet --prefix "$PWD/conda" --override-channels --channel conda-forge \
    "kubernetes-server=$kubernetes_version" "kubernetes-client=$kubernetes_version"
  install -t out "${programs[@]/#/conda/bin/}"
else
  for program in "${programs[@]}"; do
    url=https://dl.k8s.io/release/v$kubernetes_version/bin/linux/amd64/$program
    curl -fsSL --retry 3 -o "$program" "$url"
    checksum=$(curl -fsSL --retry 3 "$url.sha256")
    sha256sum --check --strict <<<"${checksum:0:64}  $program"
    install -t out "$program"
  done
fi

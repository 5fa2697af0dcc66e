# shellcheck shell=bash
# Recipe: the container image lab.local/sleep:1, which is also the pods' sandbox.
set -euo pipefail
debian=$1

install -Dt layer/bin "$debian/busybox"
for applet in $(layer/bin/busybox --list); do
  [[ $applet == busybox ]] || ln -s busybox "layer/bin/$applet"
done
mkdir -m1777 layer/tmp
tar -cf layer.tar -C layer .

# A container's first process ignores SIGTERM unless it has a handler.
jq -n --arg layer "sha256:$(sha256sum layer.tar | cut -c-64)" '{
  architecture: "amd64",
  os: "linux",
  config: {
    Env: ["PATH=/bin"],
    Cmd: ["/bin/sh", "-c", "trap \"exit 0\" TERM INT; echo sleeping; sleep 2147483647 & wait"]
  },
  rootfs: {type: "layers", diff_ids: [$layer]}
}' >config.json
jq -n '[{Config: "config.json", RepoTags: ["lab.local/sleep:1"], Layers: ["layer.tar"]}]' >manifest.json
tar -cf out/sleep.tar manifest.json config.json layer.tar

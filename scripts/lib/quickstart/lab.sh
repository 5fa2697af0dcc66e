# shellcheck shell=bash source-path=SCRIPTDIR
# lab.sh PROGRAM PORT VMS CHECK: the part of the quickstart that runs inside the lab.
set -euo pipefail
shopt -s inherit_errexit
source "${BASH_SOURCE[0]%/*}/service.sh"
program=$1 port=$2 vms=$3 check=$4
work=$NODEHERD_LAB_DIR/quickstart

traces() {
  virsh --quiet list --all --name | xargs -r -n 1 echo domain
  find /var/lib/libvirt/images -mindepth 1 ! -name node.qcow2
  kubectl get nodes -o name
  kubectl -n kube-system get secrets --field-selector type=bootstrap.kubernetes.io/token -o name
}

run_check() {
  [[ $(traces) ]] || die "the check for leftovers does not even see the running VMs"
  echo "Deleting the Deployment, which takes the group back to zero."
  kubectl delete deployment hello
  await_no_vms workers
  left=$(traces)
  [[ -z $left ]] || die "left behind: $left"
  echo "Passed: pending pods got their nodes and ran, and no VM, volume, token or Node remains."
}

# Each pod needs more than half of a node.
deploy_hello() {
  kubectl create deployment hello --image lab.local/sleep:1 --replicas "$vms" --dry-run=client -o json |
    jq '.spec.template.spec |= (.terminationGracePeriodSeconds = 1 | .containers[0].resources.requests.cpu = "600m")' |
    kubectl apply -f -
}

mkdir "$work"
cat >"$work/nodeherd.toml" <<END
listen = "127.0.0.1:$port"
data_dir = "data"

[guest]
listen = "192.168.122.1:8081"

[machine_types.small]
cpus = 1
memory = "1Gi"
disk = "4Gi"

[zones.lab]
provider = "libvirt"
image = "node.qcow2"
END
trap 'echo; echo "Removing the lab and its VMs."; exit 130' INT TERM
start_service "$program" "$work"
idle_time=1m
if $check; then idle_time=2s; fi
api POST /node-groups '{"name": "workers", "machineType": "small", "zones": ["lab"], "maxSize": 5,
  "scaledBy": "pendingPods", "scaleDown": {"after": "'$idle_time'"}}' >/dev/null
((port == 0)) || echo "Dashboard (this link signs you in once): $(sign_in_link)"
echo "The group 'workers' has no nodes, so this Deployment does not fit. Without KVM, a VM takes a minute or two."
deploy_hello
await_ready workers "$vms"
kubectl rollout status deployment/hello --timeout 5m
kubectl get nodes,pods -o wide

if $check; then
  run_check
  exit
fi
cat <<END

In another terminal:
  scripts/lab exec kubectl get nodes
  scripts/lab exec kubectl scale deployment hello --replicas $((vms + 1))   # adds a node
  scripts/lab exec kubectl delete deployment hello               # a minute later, no VM is left
  export NODEHERD_URL=$url NODEHERD_TOKEN=\$(scripts/lab exec cat $work/data/admin-token)
  curl -X PUT -H "Authorization: Bearer \$NODEHERD_TOKEN" -d '{"size": 2}' \$NODEHERD_URL/api/v1/node-groups/workers/size

Ctrl-C removes everything but the cache.
END
wait "$service_pid"

# shellcheck shell=bash
# The storage for VMs' disks. This takes the one with the most room.
disks=$(pvesm status --content images | awk '$3 == "active" { print $6, $1 }' | sort -rn | awk 'NR == 1 { print $2 }')
pveum pool add nodeherd 2>/dev/null || true
pveum user add nodeherd@pve 2>/dev/null || true
pvesm status --storage nodeherd &>/dev/null || pvesm add dir nodeherd --path /var/lib/nodeherd-files --content iso,import
grant() {
  pveum role add "Nodeherd$1" --privs "$3" 2>/dev/null || pveum role modify "Nodeherd$1" --privs "$3"
  pveum acl modify "$2" --users nodeherd@pve --roles "Nodeherd$1" "${@:4}"
}
grant SeeOptions / Sys.Audit --propagate 0
grant SeeHosts /nodes Sys.Audit
grant SeeVms /vms VM.Audit
grant SeeStorage /storage Datastore.Audit
grant Vms /pool/nodeherd "VM.Audit VM.Allocate VM.Clone VM.PowerMgmt $(echo VM.Config.{CPU,Memory,Disk,CDROM,Network,Cloudinit,Options,HWType})"
grant Disks "/storage/${disks:?no storage takes disks}" "Datastore.Audit Datastore.AllocateSpace"
grant Files /storage/nodeherd "Datastore.Audit Datastore.AllocateTemplate Datastore.Allocate"
grant Network /sdn/zones/localnetwork SDN.Use
name=t$(date +%s)
secret=$(pveum user token add nodeherd@pve "$name" --privsep 0 --output-format json | grep -oE '[0-9a-f]{8}-[0-9a-f-]{27}')
pins=$(find /etc/pve/nodes -name 'pve*-ssl.pem' -exec openssl x509 -noout -fingerprint -sha256 -in {} \; | cut -d = -f 2 | tr -d :)
printf '\nGive this line to nodeherd init:\n%s %s\n' "nodeherd@pve!$name=$secret" "$(paste -sd , <<<"$pins")"

//! Everything that can go wrong with a VM, with whose fault it is and the cure.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::model::StepName;

/// Whose fault a failure is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "camelCase")]
#[expect(
    clippy::enum_variant_names,
    reason = "The API and Cluster Autoscaler know the classes by these names."
)]
pub enum FailureClass {
    CloudProviderError,
    ApiCallError,
    TransientError,
    InternalError,
}

macro_rules! failure_codes {
    ($($code:ident, $class:ident, $hint:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
        #[derive(strum::Display, strum::EnumIter)]
        pub enum FailureCode {
            $($code,)*
        }

        impl FailureCode {
            pub fn class(self) -> FailureClass {
                match self {
                    $(Self::$code => FailureClass::$class,)*
                }
            }

            pub fn hint(self) -> &'static str {
                match self {
                    $(Self::$code => $hint,)*
                }
            }
        }
    };
}

failure_codes! {
    ZoneUnreachable, CloudProviderError, "Check that the host is up and that nodeherd's user can connect to it.";
    ProviderTimeout, TransientError, "The host is slow or hung. nodeherd tries again; if this repeats, check the host's load.";
    ProviderToolMissing, CloudProviderError, "Install the provider's command-line client where nodeherd runs, and put it on the service's PATH.";
    ProviderFailed, CloudProviderError, "The message is the hypervisor's own. Its log on the host may say more.";
    IdentityChanged, CloudProviderError, "Point the configuration back to where the VMs are. It can move once none depend on it.";
    HostFull, CloudProviderError, "Free memory or disk on the host, add a zone to the group, or choose a smaller machine type.";
    SoldOut, CloudProviderError, "The location has none of this server type left. nodeherd tries the group's next zone; add one, or choose another `server_type`.";
    QuotaExceeded, CloudProviderError, "Ask the provider to raise the project's limit. Until then nodeherd tries the group's next zone.";
    ProviderForbidden, CloudProviderError, "Check that the zone's API token is current, and has the rights that the provider's page in the docs lists.";
    RateLimited, TransientError, "Other users of the project share its request limit. nodeherd slows down; raising the zone's `poll_interval` helps too.";
    ImageNotFound, CloudProviderError, "Put the image where the zone looks for it, or correct `image` in the group or the zone.";
    DiskTooSmall, CloudProviderError, "Give the machine type a disk at least as large as the image.";
    NetworkNotReady, CloudProviderError, "Create and start the zone's network on the host.";
    StorageNotReady, CloudProviderError, "Create and start the zone's storage on the host. A libvirt pool must hold files, and a Proxmox `seed_storage` must take ISO images.";
    NameTaken, CloudProviderError, "A machine that is not ours has this name. nodeherd leaves it alone and uses another name.";
    DaemonDown, CloudProviderError, "Start the Multipass daemon: `sudo snap restart multipass` on Linux, or open Multipass on macOS. `multipass list` must work for nodeherd's user.";
    NotAuthenticated, CloudProviderError, "As a user whom Multipass trusts, run `multipass set local.passphrase`; then run `multipass authenticate` as nodeherd's user.";
    NoVirtualisation, CloudProviderError, "Turn on hardware virtualisation in the host's firmware, or nested virtualisation if the host is a VM.";
    CloudInitRefused, CloudProviderError, "Multipass could not read the merged cloud-init. Check the group's `cloudInit` and each `cloud_init_file`.";
    MountFailed, CloudProviderError, "The folder must exist under the zone's `mount_roots`, and `multipass get local.privileged-mounts` must be true. The snap sees only visible folders in home directories.";
    InfoMissing, CloudProviderError, "Multipass does not describe an instance that it has just made. Check `multipass info NAME` and the daemon's log.";
    UnknownState, CloudProviderError, "Multipass cannot reach the guest over SSH. Check that cloud-init leaves user `ubuntu`, sshd and the first network card alone, and that no firewall or VPN blocks them.";
    ProviderBusy, TransientError, "The machine is in the middle of a change. nodeherd tries again.";
    LaunchTimeout, CloudProviderError, "Check the host's load, or raise `timeouts.launch`.";
    BootTimeout, CloudProviderError, "Read the VM's log. The image needs cloud-init with the NoCloud source, and the network must give it an address.";
    VmStopped, CloudProviderError, "Read the end of the VM's log. The host may have run out of memory, or the cloud-init may power the VM off.";
    VmVanished, CloudProviderError, "The machine was removed outside nodeherd. Remove VMs through nodeherd, so that they are drained first.";
    PackagesFailed, CloudProviderError, "The VM must reach its distribution's mirror and `bootstrap.packages_url`. Set a proxy in `bootstrap.env`, or use an image that has the node's programs.";
    PreJoinFailed, CloudProviderError, "Correct the `bootstrap.pre_join` script; its output is in the log.";
    TokenNotSigned, ApiCallError, "The token expired or was never signed. kube-controller-manager must run the `bootstrapsigner` controller.";
    TokenRejected, ApiCallError, "The VM may have reached another cluster. Also check that the API server has `--enable-bootstrap-token-auth`.";
    CaPinMismatch, ApiCallError, "The CA that the VM was shown is not the one that nodeherd pinned. Check that the endpoint leads to this cluster, and that no cloud-init edits the join configuration.";
    ApiServerUnreachable, ApiCallError, "The VM cannot reach `cluster.endpoint`, or the `server` in `kube-public/cluster-info`. Check its route, DNS, firewall and proxy.";
    ClockWrong, CloudProviderError, "The VM's clock is outside the certificate's validity. Correct the host's clock, or give the image NTP.";
    EndpointNotInCertificate, ApiCallError, "Add the endpoint to the API server's `certSANs` and renew its certificate.";
    RuntimeNotRunning, CloudProviderError, "containerd is down, or its configuration disables the `cri` plugin. Correct `/etc/containerd/config.toml` in the image.";
    KernelSettingsMissing, CloudProviderError, "The guest needs the `br_netfilter` module and `net.ipv4.ip_forward = 1`. Check that nothing in the image undoes them.";
    ImageAlreadyJoined, CloudProviderError, "The image was made from a node that had joined. Run `kubeadm reset -f` in it before sealing it.";
    ProgramMissing, CloudProviderError, "Install the program that kubeadm names, in the image or through `packages` in cloud-init.";
    NodeNameTaken, ApiCallError, "Another machine registered under this VM's name. Check for a copy of the VM.";
    KubeletExited, CloudProviderError, "The kubelet's journal is in the log. Usual causes: an unknown flag in `kubeletArgs`, swap, cgroup v1, or a wrong path in the cluster's `kubelet-config`.";
    JoinFailed, CloudProviderError, "The log has the output of the step that failed.";
    JoinTimeout, CloudProviderError, "The log shows where the join stood. If it was only slow, raise `timeouts.join`.";
    NetworkPluginNotReady, ApiCallError, "No CNI pod runs on the node. Install a CNI, and check that its DaemonSet tolerates the group's taints.";
    NodeNeverReady, ApiCallError, "The message says what was missing. If it only takes long, raise `timeouts.node_ready`.";
    ParkFailed, CloudProviderError, "The guest needs systemd and curl to stop its kubelet (see `journalctl -u nodeherd-warm`), and the host needs disk for the guest's memory.";
    ResumeFailed, CloudProviderError, "A new VM is launched instead. Saved memory can be unusable after the host's hypervisor or CPU has changed. If it was only slow, raise `timeouts.resume`.";
    NodeUnhealthy, CloudProviderError, "The node stayed NotReady, so the VM is replaced. Set `repair.keepFailed` to keep such a machine for a look.";
    NodeDeleted, ApiCallError, "A running kubelet does not register again, so the VM is replaced. Remove nodes through nodeherd.";
    ProviderIdMissing, CloudProviderError, "The kubelet did not get `--provider-id`. With kubeadm, the image's kubelet unit must read `kubeadm-flags.env`; a join script must pass on `NODEHERD_PROVIDER_ID`.";
    ProviderIdMismatch, CloudProviderError, "Something else sets the provider ID. Remove it from the image's kubelet settings, or keep the cloud controller off these nodes.";
    ClusterUnreachable, ApiCallError, "Check that the API server is up and that the kubeconfig's address and credentials are current.";
    ClusterForbidden, ApiCallError, "Give nodeherd's user the right that the message names.";
    ClusterCallFailed, ApiCallError, "The message is the API server's own.";
    Internal, InternalError, "This is a fault in nodeherd. Please report it with the log.";
}

impl FailureCode {
    /// Nothing is wrong with the VM, so another zone may well take it.
    pub fn is_lack_of_room(self) -> bool {
        matches!(self, Self::HostFull | Self::SoldOut | Self::QuotaExceeded)
    }

    pub fn because(self, message: impl Into<String>) -> Failure {
        Failure {
            code: self,
            class: self.class(),
            message: message.into(),
            hint: self.hint().into(),
            step: None,
            exit_code: None,
            log_tail: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema, thiserror::Error)]
#[serde(rename_all = "camelCase")]
#[error("{code}: {message}")]
pub struct Failure {
    pub code: FailureCode,
    pub class: FailureClass,
    pub message: String,
    /// The cure.
    pub hint: String,
    /// The step of the join that failed.
    pub step: Option<StepName>,
    pub exit_code: Option<u8>,
    /// The end of the guest's log, without secrets.
    pub log_tail: Option<Box<str>>,
}

//! The Proxmox provider against its fake.

use std::sync::Arc;

use nodeherd::internals::{
    model::{FailureCode::*, *},
    provider::{Launch, Provider, proxmox::*, web::Trust},
};
use sha2::{Digest, Sha256};

use crate::support::{
    conformance::{self, INSTALLATION, launch},
    fake_api::Fake,
    proxmox::{self, GIB, Host, Pve, Release, settings, zone},
    *,
};

fn open(pve: Pve, edit: impl FnOnce(&mut ProxmoxSettings)) -> (Fake<Pve>, Proxmox) {
    let fake = Fake::start(pve);
    let mut settings = settings(&fake.url);
    edit(&mut settings);
    (fake, Proxmox::new(INSTALLATION.into(), settings).unwrap())
}

fn cluster() -> (Fake<Pve>, Proxmox) {
    open(Pve::new(&["pve1", "pve2"]), |_| {})
}

async fn launched(provider: &Proxmox) -> VmName {
    let launch = launch("debian");
    provider.launch(&launch).await.unwrap();
    launch.name
}

#[tokio::test]
async fn old_and_new_releases_conform_through_lost_replies() {
    for release in [Release::Early8, Release::Late8, Release::Nine] {
        let (fake, provider) = cluster();
        fake.state().release = release;
        ["POST /clone", "POST /upload", "PUT /config", "PUT /resize", "POST /start"]
            .iter()
            .for_each(|call| fake.lose_reply(call));
        let plant = |name: &str| fake.state().plant(100 + name.len() as u64, name);
        conformance::check(&provider, "debian", plant, |name| fake.state().trace(name)).await;
        let other = Proxmox::new("hgfdcb".into(), settings(&fake.url)).unwrap();
        conformance::check_adoption(&provider, &other, "debian").await;
        assert!(fake.all_faults_struck());
        assert_eq!(fake.state().load(), [2, 0], "only the planted VMs are left");
    }
}

#[tokio::test]
async fn a_clone_gets_the_zones_and_the_machine_types_settings() {
    let (fake, provider) = open(Pve::new(&["pve1", "pve2"]), |settings| {
        (settings.bridge, settings.vlan, settings.storage) =
            (Some("vmbr1".into()), Some(40), Some("local-lvm".into()));
    });
    fake.state().hosts.get_mut("pve2").unwrap().gpus = 1;
    let gateway = "10.0.40.1".parse().unwrap();
    let pool = AddressPool { range: gateway..=gateway, prefix: 24, gateway, dns: vec![] };
    let mut first = Launch { static_address: Some(("10.0.40.7".parse().unwrap(), pool)), ..launch("debian") };
    first.machine.proxmox = Some(ProxmoxSize { cpu: Some("host".into()), pci: vec!["gpu".into()] });
    provider.launch(&first).await.unwrap();

    let guest = fake.state().named(first.name.as_str()).unwrap().1.clone();
    assert_eq!(
        [&guest.node, guest.get("cpu"), guest.get("hostpci0"), guest.get("memory")],
        ["pve2", "host", "mapping=gpu", "256"]
    );
    assert!(
        guest.get("net0").ends_with("firewall=1,bridge=vmbr1,tag=40")
            && guest.get("scsi0").ends_with("size=4096M"),
        "{guest:?}"
    );
    assert_eq!(guest.boot_fault(), None);
    let seed = String::from_utf8_lossy(fake.state().isos.values().next().unwrap()).into_owned();
    assert!(seed.contains("10.0.40.7/24") && seed.contains(&guest.get("net0")[7..24].to_lowercase()));

    let refusal =
        provider.launch(&Launch { machine: first.machine.clone(), ..launch("debian") }).await.unwrap_err();
    assert!(refusal.code == HostFull && refusal.message.contains("pve2 has no free device"), "{refusal}");
    provider.park(&first.name).await.unwrap();
    assert_eq!(provider.list().await.unwrap().machines[&first.name].power, Power::Off);
}

#[tokio::test]
async fn launches_at_once_go_by_free_memory_and_spread_needs_a_host_for_each() {
    let (fake, provider) = cluster();
    fake.state().hosts.get_mut("pve2").unwrap().memory = 5 * GIB;
    let mut launches = [(); 4].map(|()| launch("debian"));
    launches.iter_mut().for_each(|launch| launch.machine.memory = Bytes(3 * GIB));
    let results = futures_util::future::join_all(launches.iter().map(|launch| provider.launch(launch))).await;
    assert_eq!(
        results.into_iter().filter_map(|result| Some(result.err()?.code)).collect::<Vec<_>>(),
        [HostFull]
    );
    assert_eq!(fake.state().load(), [2, 1]);

    let (fake, provider) = cluster();
    fake.state().hosts.get_mut("pve2").unwrap().memory = GIB;
    let launches = [(); 3].map(|()| Launch { placement: Placement::Spread, ..launch("debian") });
    let results = futures_util::future::join_all(launches.iter().map(|launch| provider.launch(launch))).await;
    assert!(
        results.iter().any(|result| result.as_ref().is_err_and(|failure| failure.message.contains("spread")))
    );
    assert_eq!(fake.state().load(), [1, 1]);
}

#[tokio::test]
async fn a_template_serves_other_hosts_only_from_shared_storage() {
    let (fake, provider) = open(Pve::new(&["pve1", "pve2"]), |settings| settings.hosts = vec!["pve2".into()]);
    fake.state().guests.remove(&9001);
    assert_eq!(provider.launch(&launch("debian")).await.unwrap_err().code, ImageNotFound);
    assert!(provider.check_image("debian").await.unwrap_err().message.ends_with("for pve2"));
    fake.state().shares_disks = true;
    fake.state().cannot_link = true;
    launched(&provider).await;
    assert_eq!(fake.state().load(), [0, 1]);
}

#[tokio::test]
async fn a_task_that_fails_after_its_200_fails_the_launch_and_leaves_nothing() {
    for (call, text, code) in [
        ("POST /clone", "clone failed: No space left on device", HostFull),
        ("POST /upload", "unexpected status", ProviderFailed),
        ("POST /start", "start failed: QEMU exited with code 1", HostFull),
    ] {
        let ((fake, provider), launch) = (cluster(), launch("debian"));
        fake.before(call, move |pve| pve.task_fault = Some(text));
        let failure = provider.launch(&launch).await.unwrap_err();
        assert!(failure.code == code && failure.message.starts_with(text), "{failure}");
        provider.delete(&launch.name).await.unwrap();
        assert_eq!(fake.state().trace(launch.name.as_str()), None);
    }
}

#[tokio::test]
async fn an_id_that_someone_else_takes_first_stays_theirs() {
    let (fake, provider) = open(Pve::new(&["pve1"]), |settings| settings.vmids = 500..=502);
    fake.state().plant(502, "older");
    fake.before("POST /clone", |pve| [500, 501].into_iter().for_each(|id| pve.plant(id, "theirs")));
    let launch = launch("debian");
    assert!(provider.launch(&launch).await.unwrap_err().message.contains("vmids"));
    provider.delete(&launch.name).await.unwrap();
    fake.state().guests.remove(&502);
    provider.launch(&launch).await.unwrap();
    provider.delete(&launch.name).await.unwrap();
    assert!([500, 501].iter().all(|id| fake.state().guests[id].is_running));
}

#[tokio::test]
async fn an_id_that_is_reused_before_or_during_a_delete_costs_nobody_a_vm() {
    for moment in ["GET /cluster/resources", "GET /config", "GET /content"] {
        let (fake, provider) = open(Pve::new(&["pve1"]), |_| {});
        let name = launched(&provider).await;
        provider.list().await.unwrap();
        let id = fake.state().named(name.as_str()).unwrap().0;
        fake.before(moment, move |pve| {
            pve.plant(id, "theirs");
            pve.guests.get_mut(&id).unwrap().is_running = false;
        });
        provider.delete(&name).await.ok();
        provider.delete(&name).await.unwrap();
        assert_eq!(fake.state().guests[&id].get("name"), "theirs", "{moment}");
        assert_eq!(fake.state().trace(name.as_str()), None);
    }
}

#[tokio::test]
async fn a_copy_with_our_name_and_description_is_not_ours() {
    let (fake, provider) = cluster();
    let name = launched(&provider).await;
    let copy = fake.state().named(name.as_str()).unwrap().1.clone();
    fake.state().guests.insert(123, copy.clone());
    provider.delete(&name).await.unwrap();
    assert!(provider.list().await.unwrap().machines.is_empty());
    assert_eq!(fake.state().guests[&123], copy);
}

#[tokio::test]
async fn a_migrated_vm_is_never_missed_and_its_seed_goes_with_it() {
    let (fake, provider) = cluster();
    let name = launched(&provider).await;
    for host in ["pve2", "pve1", "pve2"] {
        let moved = name.clone();
        fake.before("GET /qemu?", move |pve| pve.named(moved.as_str()).unwrap().1.node = host.into());
        assert!(provider.list().await.unwrap().machines.contains_key(&name));
    }
    provider.delete(&name).await.unwrap();
    assert_eq!(fake.state().trace(name.as_str()), None);
}

#[tokio::test]
async fn a_sweep_takes_only_our_seeds_that_no_vm_could_need() {
    let (fake, provider) = cluster();
    let [gone, renamed, stranded] =
        [launched(&provider).await, launched(&provider).await, launched(&provider).await];
    let other = Proxmox::new("hgfdcb".into(), settings(&fake.url)).unwrap();
    fake.state().guests.retain(|_, guest| guest.get("name") != gone.as_str());
    fake.state().named(renamed.as_str()).unwrap().1.config.insert("name".into(), "kept".into());
    fake.state().isos.insert(("pve1".into(), "seeds:iso/debian.iso".into()), Vec::new());
    other.sweep_seeds().await.unwrap();
    assert_eq!(fake.state().isos.len(), 4);

    let silent = Host { is_online: false, ..Pve::new(&["pve3"]).hosts.remove("pve3").unwrap() };
    fake.state().hosts.insert("pve3".into(), silent);
    fake.state().named(stranded.as_str()).unwrap().1.node = "pve3".into();
    provider.sweep_seeds().await.unwrap();
    assert_eq!(fake.state().trace(gone.as_str()), None);
    assert_eq!(fake.state().isos.len(), 3);
}

#[tokio::test]
async fn a_sweep_leaves_the_seed_of_a_launch_in_flight() {
    let (fake, provider) = open(Pve::new(&["pve1"]), |_| {});
    let launch = launch("debian");
    let seed = ("pve1".to_owned(), format!("seeds:iso/nodeherd-{}.iso", launch.name));
    fake.state().isos.insert(seed.clone(), Vec::new());
    // The launch has begun and has no VM yet, because nothing polls it during the sweep.
    let mut in_flight = provider.launch(&launch);
    assert!(futures_util::FutureExt::now_or_never(&mut in_flight).is_none());
    provider.sweep_seeds().await.unwrap();
    assert!(fake.state().isos.contains_key(&seed));

    drop(in_flight);
    provider.sweep_seeds().await.unwrap();
    assert!(fake.state().isos.is_empty());
}

#[tokio::test]
async fn an_offline_host_keeps_its_vms_and_stops_no_other() {
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let (fake, provider) = open(Pve::new(&["pve1", "pve2"]), |settings| {
        settings.urls.insert(0, format!("http://{closed}").parse().unwrap())
    });
    let stranded = launched(&provider).await;
    fake.state().hosts.get_mut("pve1").unwrap().is_online = false;
    let other = launched(&provider).await;
    let machines = provider.list().await.unwrap().machines;
    assert_eq!([machines[&stranded].power, machines[&other].power], [Power::Unsettled, Power::Running]);
    assert!(provider.delete(&stranded).await.unwrap_err().message.contains("host pve1"));
    provider.delete(&other).await.unwrap();
}

#[tokio::test]
async fn a_host_that_dies_with_a_fresh_clone_gets_neither_a_second_clone_nor_a_false_delete() {
    let ((fake, provider), launch) = (cluster(), launch("debian"));
    fake.before("POST /upload", |pve| pve.hosts.get_mut("pve1").unwrap().is_online = false);
    assert_eq!(provider.launch(&launch).await.unwrap_err().code, ZoneUnreachable);
    assert_eq!(provider.delete(&launch.name).await.unwrap_err().code, ZoneUnreachable);
    assert_eq!(fake.state().load(), [1, 0]);
}

#[tokio::test]
async fn a_listing_that_permissions_have_emptied_is_an_error() {
    let (fake, provider) = cluster();
    let name = launched(&provider).await;
    fake.state().grants.remove(&("/vms".into(), "VM.Audit".into()));
    assert_eq!(provider.list().await.unwrap_err().message, "the token lacks VM.Audit on /vms");
    assert_eq!(provider.delete(&name).await.unwrap_err().code, ProviderForbidden);
}

#[tokio::test]
async fn the_guest_agent_gives_the_log_once_it_runs() {
    let (fake, provider) = cluster();
    let name = launched(&provider).await;
    assert_eq!(provider.guest_log(&name).await.unwrap(), "");
    fake.state().guest_log = Some("nodeherd-step: Packages".into());
    tokio::time::sleep(settings(&fake.url).pause * 100).await;
    assert_eq!(provider.guest_log(&name).await.unwrap(), "nodeherd-step: Packages");
}

#[tokio::test]
async fn an_agent_that_is_off_or_silent_is_left_alone() {
    let (fake, provider) = cluster();
    let [silent, off] = [launched(&provider).await, launched(&provider).await];
    fake.state()
        .named(off.as_str())
        .unwrap()
        .1
        .config
        .insert("agent".into(), "0,fstrim_cloned_disks=1".into());
    let patient = ProxmoxSettings { pause: std::time::Duration::from_secs(60), ..settings(&fake.url) };
    let provider = Proxmox::new(INSTALLATION.into(), patient).unwrap();
    for name in [&silent, &off, &silent, &silent] {
        assert_eq!(provider.guest_log(name).await.unwrap(), "");
    }
    assert_eq!(fake.count("file-read"), 1);
}

#[tokio::test]
async fn a_template_without_scsi_gets_its_seed_its_data_disks_and_uefi_once() {
    let (fake, provider) = open(Pve::new(&["pve1"]), |_| {});
    {
        let state = &mut *fake.state();
        state.registered_tags.push("golden");
        let template = &mut state.guests.get_mut(&9000).unwrap().config;
        let disk = template.remove("scsi0").unwrap();
        template.extend(
            [("virtio0", &*disk), ("boot", "order=virtio0"), ("scsihw", "lsi")]
                .map(|(k, v)| (k.into(), v.into())),
        );
    }
    let mut launch = launch("debian");
    launch.machine = serde_json::from_value(json!({"cpus": 1, "memory": "1Gi", "disk": "4Gi", "firmware": "uefi", "data_disks": ["10Gi", "1.5Gi"]})).unwrap();
    fake.lose_reply("PUT /config");
    provider.launch(&launch).await.unwrap();
    let guest = fake.state().named(launch.name.as_str()).unwrap().1.clone();
    assert_eq!((guest.boot_fault(), guest.get("bios")), (None, "ovmf"));
    let data: Vec<_> =
        guest.config.values().filter_map(|drive| Some(drive.split_once(",serial=")?.1)).collect();
    assert_eq!(data, ["data0,discard=on,size=10G", "data1,discard=on,size=2G"]);
}

#[tokio::test]
async fn a_host_in_maintenance_or_with_few_cpus_or_dead_storage_gets_no_vm() {
    let (fake, provider) = open(Pve::new(&["pve1", "pve2", "pve3", "pve4", "pve5"]), |_| {});
    for (name, host) in &mut fake.state().hosts {
        match &**name {
            "pve1" => host.is_in_maintenance = true,
            "pve2" => host.cpus = 2,
            "pve3" => host.dead_storage = Some("seeds"),
            "pve4" => host.dead_storage = Some("local-lvm"),
            _ => host.memory = GIB,
        }
    }
    let [mut first, mut second] = [launch("debian"), launch("debian")];
    (first.machine.cpus, second.machine.cpus, second.machine.memory) = (4, 4, Bytes(GIB));
    provider.launch(&first).await.unwrap();
    assert_eq!(fake.state().load(), [0, 0, 0, 0, 1]);
    let refusal = provider.launch(&second).await.unwrap_err().message;
    for cause in [
        "pve1 is in maintenance",
        "pve2 has only 2 CPUs",
        "pve3 cannot reach its storage seeds",
        "storage local-lvm",
    ] {
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[tokio::test]
async fn a_vm_that_cannot_hibernate_is_shut_down_and_a_lock_left_behind_is_named() {
    let (fake, provider) = cluster();
    let [shared, full] = [launched(&provider).await, launched(&provider).await];
    fake.state().named(shared.as_str()).unwrap().1.config.insert("virtiofs0".into(), "dirid=share".into());
    provider.park(&shared).await.unwrap();
    assert!(!fake.state().named(shared.as_str()).unwrap().1.is_running);

    fake.state().cannot_save = true;
    provider.park(&full).await.unwrap_err();
    let id = fake.state().named(full.as_str()).unwrap().0;
    assert!(provider.delete(&full).await.unwrap_err().message.contains(&format!("`qm unlock {id}`")));
}

#[tokio::test]
async fn what_a_templates_devices_and_the_tag_policy_need_is_named_before_a_launch() {
    let (fake, provider) = open(Pve::new(&["pve1"]), |settings| settings.storage = Some("tank".into()));
    fake.state()
        .grants
        .extend(["Datastore.Audit", "Datastore.AllocateSpace"].map(|it| ("/storage/tank".into(), it.into())));
    fake.state().limits_tags = true;
    assert!(provider.diagnose(&Default::default()).await.unwrap()[0].message.contains("tag policy"));
    assert!(provider.launch(&launch("debian")).await.unwrap_err().hint.contains("User Tag Access"));

    fake.state()
        .grants
        .retain(|(path, _)| !["/storage/local-lvm", "/sdn/zones/localnetwork"].contains(&&**path));
    let devices = [("net1", "virtio,bridge=vmbr9"), ("usb0", "mapping=dongle"), ("virtiofs0", "dirid=share")];
    fake.state()
        .guests
        .get_mut(&9000)
        .unwrap()
        .config
        .extend(devices.map(|(key, value)| (key.into(), value.into())));
    let faults = provider.check_image("debian").await.unwrap_err().message;
    for path in
        ["/storage/local-lvm", "/sdn/zones/localnetwork/vmbr9", "/mapping/usb/dongle", "/mapping/dir/share"]
    {
        assert!(faults.contains(path), "{faults}");
    }
}

#[tokio::test]
async fn tls_is_trusted_by_ca_or_by_fingerprint_and_not_otherwise() {
    let [own, other] = [(); 2].map(|()| rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap());
    let key = own.signing_key.serialize_der().try_into().unwrap();
    let tls =
        rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![own.cert.der().clone()], key);
    let fake = Fake::start_with(Pve::new(&["pve1"]), Some(Arc::new(tls.unwrap())));
    for (certificate, is_trusted) in [(own.cert, true), (other.cert, false)] {
        let pin = Sha256::digest(certificate.der())
            .iter()
            .map(|byte| format!("{byte:02X}"))
            .collect::<Vec<_>>()
            .join(":");
        for trust in [Trust::authority(&certificate.pem()), Trust::pinned(&[pin])] {
            let provider = Proxmox::new(
                INSTALLATION.into(),
                ProxmoxSettings { trust: trust.unwrap(), ..settings(&fake.url) },
            );
            let refusal = provider.unwrap().list().await.err();
            assert_eq!(
                refusal.map(|failure| failure.message.contains("`fingerprint`")),
                (!is_trusted).then_some(true)
            );
        }
    }
}

#[test]
fn doctor_names_each_missing_privilege() {
    let fake = Fake::start(Pve::new(&["pve1"]));
    let herd = Herd::prepare(&format!("[cluster]\nkubeconfig = 'none'\n{}", zone("a", &fake.url)));
    let report = || herd.cli("doctor", "").unwrap_err();
    assert!(!report().contains("FAIL  zone"), "{}", report());
    let grants = fake.state().grants.clone();
    let is_optional =
        |privilege: &str| ["Monitor", "FileRead", "Mapping.Use"].iter().any(|end| privilege.ends_with(end));
    for grant in grants.iter().filter(|(path, privilege)| path != "/" && !is_optional(privilege)) {
        fake.state().grants.remove(grant);
        assert!(report().contains(&format!("the token lacks {} on", grant.1)), "{grant:?}: {}", report());
        fake.state().grants.insert(grant.clone());
    }
    assert!(!report().contains(&proxmox::TOKEN[20..]));
}

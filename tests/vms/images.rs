//! Images that are only a URL, on a host with an empty pool.

use std::fs;

use crate::{
    joined, log, remove,
    support::{files::Files, lab::*, *},
};

/// Zone `a` on a new pool, with the lab's image `asset` as `base`.
pub fn empty_host(pool: &str, asset: &str, file: &str) -> (String, Files) {
    virsh(&format!("pool-create-as {pool} dir --build --target /var/lib/libvirt/{pool}"));
    let files = Files::start();
    files.publish(file, &fs::read(dir().join(asset).join(file)).unwrap());
    (libvirt_zone(&format!("pool = '{pool}'\nimage = 'base'")) + &files.table("base", file), files)
}

pub fn volumes(pool: &str) -> Vec<String> {
    let listing = try_run("ls", &[&format!("/var/lib/libvirt/{pool}")], "").unwrap();
    listing.lines().map(String::from).collect()
}

fn seconds_of(vm: &Value, step: &str) -> i64 {
    let step = vm["steps"].as_array().unwrap().iter().find(|it| it["name"] == step).unwrap();
    time(&step["finishedAt"]).duration_since(time(&step["startedAt"])).as_secs()
}

#[test]
fn long_a_vm_joins_from_a_url_under_uefi_with_its_data_disks() {
    let (tables, files) = empty_host("fetched", "node", "node.qcow2");
    let machine = "[machine_types.disks]\ncpus = 1\nmemory = '1Gi'\ndisk = '4Gi'\nfirmware = 'uefi'\ndata_disks = ['1Gi', '2Gi']";
    let herd = Herd::start(&format!("{tables}{}{machine}", guest_listener(8110)));
    herd.create(
        "fetched",
        json!({"minSize": 1, "machineType": "disks", "drain": {"localVolumes": "discard"}}),
    );
    let vm = joined(&herd, "fetched");
    assert_eq!(files.requests("node.qcow2"), 1);
    assert_eq!(vm["machineId"], virsh(&format!("domuuid {}", name(&vm))));
    assert_eq!(
        object(&format!("node {}", name(&vm)))["metadata"]["labels"]["nodeherd.io/host"],
        virsh("hostname")
    );
    let look = "ls -d /sys/firmware/efi; blockdev --getsize64 /dev/disk/by-id/virtio-data[01]";
    assert_eq!(in_guest(&name(&vm), look), "/sys/firmware/efi\n1073741824\n2147483648");

    remove(&herd, "fetched");
    until("the image to go too", || volumes("fetched").is_empty());
    assert!(!volumes("qemu/nvram").concat().contains(&name(&vm)));
}

/// With `--nocapture`, it prints the times that docs/benchmarks.md gives.
#[test]
fn long_a_baked_image_joins_without_an_install_and_has_forgotten_its_first_boot() {
    let (tables, _files) = empty_host("baked", "stock", "stock.qcow2");
    let bootstrap =
        STOCK_BOOTSTRAP.replace("curl", "echo lives: $(ls /var/lib/cloud/instances | wc -l); curl");
    let mut herd = Herd::prepare(&format!("{tables}{}{bootstrap}", guest_listener(8111)));
    println!("{}", herd.cli("bake base", "").unwrap());
    assert_eq!(volumes("baked"), ["base-k8s-1.34.qcow2"]);
    assert!(!virsh("vol-dumpxml --pool baked base-k8s-1.34.qcow2").contains("backingStore"));

    herd.run();
    for (group, image) in [("unbaked", "base"), ("baked", "base-k8s-1.34.qcow2")] {
        herd.create(group, json!({"minSize": 1, "image": image}));
        let vm = joined(&herd, group);
        let whole = jiff::Timestamp::now().duration_since(time(&vm["createdAt"])).as_secs();
        println!("{group}: Ready in {whole} s, of which Packages took {} s", seconds_of(&vm, "Packages"));
        assert_eq!(log(&herd, &vm).contains("installing"), image == "base");
        assert!(log(&herd, &vm).contains("lives: 1"));
        remove(&herd, group);
    }
    until("only the baked image to be left", || volumes("baked") == ["base-k8s-1.34.qcow2"]);
}

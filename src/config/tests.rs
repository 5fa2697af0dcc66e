use super::*;

const SMALLEST: &str = r#"[machine_types.small]
cpus = 2
memory = "4Gi"
disk = "20Gi"

[zones.rack1]
provider = "libvirt"
"#;

fn parse(text: &str) -> Result<Config, String> {
    Config::parse(text, Path::new("/etc/nodeherd"))
}

fn refusal(text: &str) -> String {
    parse(text).err().expect("it should be refused")
}

#[test]
fn the_smallest_file_listens_on_loopback() {
    let config = parse(SMALLEST).unwrap();
    assert_eq!(config.listen, "127.0.0.1:8080");
    assert_eq!(config.cluster, ClusterSource::Kubernetes(Default::default(), Default::default()));
}

#[test]
fn files_from_any_editor_read_the_same() {
    let typed =
        format!("\u{feff}# mine\n{}", SMALLEST.replace("\"4Gi\"", "'4G' # enough")).replace('\n', "\r\n");
    assert_eq!(parse(&typed).unwrap().catalog.machine_types, parse(SMALLEST).unwrap().catalog.machine_types);
}

#[test]
fn relative_paths_start_at_the_file() {
    let config = parse(&format!("data_dir = 'data'\n{SMALLEST}")).unwrap();
    assert_eq!(config.data_dir, Path::new("/etc/nodeherd/data"));
}

#[test]
fn a_fault_has_its_line_key_and_cause() {
    for (extra, expected) in [
        ("poool = 'x'", "line 8: zones.rack1.poool: unknown key `poool`; did you mean `pool`?"),
        (
            "poool = 'x'\nmax_launches = '3'",
            "line 8: zones.rack1.poool: unknown key `poool`; did you mean `pool`?",
        ),
        (
            "[webhooks]\nsecret_files = [\n'a',\n1]",
            "line 11: webhooks.secret_files[1]: invalid type: integer `1`, expected text",
        ),
        (
            "[machine_types.small.allocatable]\ncpu = nan",
            "line 9: machine_types.small.allocatable.cpu: must be a finite number",
        ),
        ("boot_time = '2s'", "line 8: zones.rack1.boot_time: a libvirt zone has no such key"),
        (
            "max_memory = 4096",
            "line 8: zones.rack1.max_memory: invalid type: integer `4096`, expected a size with a unit",
        ),
        ("poll_interval = '2M'", "line 8: zones.rack1.poll_interval: a capital M"),
        ("max_launches = 0", "line 8: zones.rack1.max_launches: must be at least 1"),
        (
            "cloud_init_file = 'none.yaml'",
            "line 8: zones.rack1.cloud_init_file: /etc/nodeherd/none.yaml cannot be read",
        ),
        (
            "addresses = { range = '10.0.1.5-10.0.1.9', prefix = 24, gateway = '10.0.0.1' }",
            "line 8: zones.rack1.addresses: `range` must hold only host addresses of the gateway's network, 10.0.0.0/24",
        ),
        ("[cluster]\nsimulated = true", "line 7: zones.rack1.provider: only `sim` machines"),
        (
            "[guest]\nlisten = '0.0.0.0:8081'",
            "line 8: guest.url: must be the address at which VMs reach nodeherd",
        ),
        ("[timeouts]\nboot = '99999years'", "line 9: timeouts.boot: must be from 1ms to 10 years"),
    ] {
        let refusal = refusal(&format!("{SMALLEST}{extra}\n"));
        assert!(refusal.starts_with(expected), "{refusal}");
    }
}

#[test]
fn every_fault_of_meaning_is_reported_at_once() {
    assert_eq!(refusal(&SMALLEST.replace("cpus = 2", "cpus = 0").replace("20Gi", "1Mi")).lines().count(), 2);
}

#[test]
fn a_refusal_quotes_no_secret() {
    for table in
        ["env = 'hunter2'", "env = { KEY = hunter2 }", "env = { KEY = 'hunter2", "ssh_keys = ['hunter2']"]
    {
        let refusal = refusal(&format!("{SMALLEST}[bootstrap]\n{table}\n"));
        assert!(refusal.starts_with("line 9") && !refusal.contains("hunter2"), "{refusal}");
    }
}

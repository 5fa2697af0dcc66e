//! Kubeconfigs and proxies as kubectl takes them. No cluster answers here; a listener only hears who is asked.

use std::{fs, io::Read, net::TcpListener};

use crate::support::*;

fn herd(cluster: &str, more_of_cluster: &str, user: &str) -> Herd {
    let herd = Herd::prepare(&format!("[cluster]\nkubeconfig = 'kubeconfig'\n{}", sim_zone("a", "")));
    let file = format!(
        "clusters: [{{name: c, cluster: {{server: '{cluster}', insecure-skip-tls-verify: true, {more_of_cluster}}}}}]\n\
         users: [{{name: u, user: {user}}}]\ncontexts: [{{name: lab, context: {{cluster: c, user: u}}}}]\ncurrent-context: lab"
    );
    fs::write(herd.path("kubeconfig"), file).unwrap();
    herd
}

#[test]
fn a_proxy_is_used_unless_no_proxy_names_the_server() {
    let (proxy, server) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let (url, port) =
        (format!("http://me:hunter2@{}", proxy.local_addr().unwrap()), server.local_addr().unwrap().port());
    let from_file = format!("proxy-url: '{url}'");
    [&proxy, &server].iter().for_each(|listener| listener.set_nonblocking(true).unwrap());
    // 0.0.0.0 leads to this host, and is not a loopback address.
    for (host, in_file, no_proxy, is_proxied) in [
        ("0.0.0.0", "", "", true),
        ("0.0.0.0", "", ",localhost, .svc,<local>,", true),
        ("0.0.0.0", "", "localhost,0.0.0.0/8,", false),
        ("0.0.0.0", "", &format!("0.0.0.0:{port}"), false),
        ("0.0.0.0", "", "*", false),
        ("127.0.0.1", "", "", false),
        ("127.0.0.1", &from_file, "*", true),
    ] {
        let mut herd = herd(&format!("https://{host}:{port}"), in_file, "{token: t}");
        herd.environment.extend([
            ("HTTPS_PROXY".into(), url.clone()),
            ("NO_PROXY".into(), no_proxy.into()),
            ("no_proxy".into(), String::new()),
        ]);
        herd.run();
        let (mut stream, _) = eventually("a connection", || proxy.accept().or(server.accept()).ok());
        let mut start = [0; 7];
        stream.read_exact(&mut start).unwrap();
        assert_eq!(&start == b"CONNECT", is_proxied, "{host} with NO_PROXY={no_proxy}");
        drop(stream);
        until("the outage to be logged", || herd.log().contains("ClusterUnreachable"));
        herd.kill();
        assert!(!herd.log().contains("hunter2"));
        while proxy.accept().or(server.accept()).is_ok() {}
    }
}

#[test]
fn a_fault_of_an_exec_plugin_names_it_and_shows_no_token() {
    for (plugin, cause) in [
        ("command: no-such-plugin", "cannot run `no-such-plugin`"),
        ("command: sh, args: [-c, 'echo hunter2; echo log in first >&2; exit 3']", "log in first"),
        ("command: echo, args: ['{hunter2']", "no ExecCredential"),
    ] {
        let user = format!(
            "{{exec: {{apiVersion: client.authentication.k8s.io/v1, interactiveMode: Never, {plugin}}}}}"
        );
        let said = herd("https://127.0.0.1:1", "", &user).refused_start();
        assert!(said.contains(cause) && !said.contains("hunter2"), "{said}");
    }
}

#[test]
fn init_keeps_every_file_and_the_context() {
    let mut herd = herd("https://127.0.0.1:1", "", "{token: t}");
    fs::write(
        herd.path("first"),
        "current-context: other\ncontexts: [{name: other, context: {cluster: c, user: u}}]",
    )
    .unwrap();
    fs::write(herd.path("blank"), "current-context: ''").unwrap();
    let home = herd.dir.path().display().to_string();
    let files = format!("{home}/blank:{home}/first:{home}/missing:{home}/kubeconfig");
    herd.environment.extend([
        ("HOME".into(), home.clone()),
        ("PATH".into(), home),
        ("KUBECONFIG".into(), files),
    ]);
    herd.cli("init --force", "").unwrap();
    herd.environment.pop();
    let config = fs::read_to_string(herd.path("nodeherd.toml")).unwrap().replace(":8080", ":0");
    assert!(config.contains("context = \"other\""), "{config}");
    fs::write(herd.path("nodeherd.toml"), config.replace("\"other\"", "\"lap\"")).unwrap();
    assert!(herd.refused_start().contains("no context `lap`, only: other, lab"));
    fs::write(herd.path("nodeherd.toml"), config).unwrap();
    herd.run();
}

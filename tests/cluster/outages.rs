//! Between nodeherd and the API server stands a proxy that keeps failing.

use std::{fs, net::SocketAddr, time::Duration};

use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::{sleep, timeout},
};

use crate::{
    remove, scaled,
    support::{lab::*, *},
};

/// Forwards a connection as it is, or after a `CONNECT`.
async fn forward(client: TcpStream, server: String) -> std::io::Result<()> {
    reset_on_close(&client);
    let mut client = BufReader::new(client);
    if client.fill_buf().await?.starts_with(b"CONNECT") {
        while client.read_line(&mut String::new()).await? > 2 {}
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    }
    tokio::io::copy_bidirectional(&mut client, &mut TcpStream::connect(server).await?).await.map(drop)
}

/// Works for `up`, resets every connection, takes none for `down`, and so on.
async fn flap(address: SocketAddr, server: String, up: Duration, down: Duration) {
    let mut listener = TcpListener::bind(address).await.unwrap();
    loop {
        let mut connections = JoinSet::new();
        let accept = async {
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(forward(client, server.clone()));
            }
        };
        timeout(up, accept).await.ok();
        if !down.is_zero() {
            drop((listener, connections));
            sleep(down).await;
            listener = TcpListener::bind(address).await.unwrap();
        }
    }
}

/// Both deadlines are longer than any time for which the proxy works. Gives the outages that were reported.
fn scales_down_and_repairs(down: Duration, route: fn(&str, SocketAddr) -> String) -> usize {
    let table = cluster();
    let direct = fs::read_to_string(dir().join("least-rights")).unwrap();
    let server = direct
        .split_whitespace()
        .find_map(|word| word.trim_matches(['"', ',']).strip_prefix("https://"))
        .unwrap();
    let address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    runtime.spawn(flap(address, server.into(), Duration::from_secs(4), down));

    let mut kubeconfig: Value = serde_saphyr::from_str(&direct).unwrap();
    json_patch::merge(
        &mut kubeconfig["clusters"][0]["cluster"],
        &serde_saphyr::from_str(&route(server, address)).unwrap(),
    );
    let table = table.replace(dir().join("least-rights").to_str().unwrap(), "kubeconfig");
    let mut herd = Herd::prepare(&format!("{table}{}", sim_zone("a", "")));
    fs::write(herd.path("kubeconfig"), kubeconfig.to_string()).unwrap();
    herd.run();
    herd.create("sick", json!({"minSize": 1, "repair": {"after": "5s"}}));
    herd.create("idle", scaled("5s", json!({})));
    herd.resize("idle", 1);
    let sick = herd.settled("sick", 1).remove(0);
    // The simulated kubelet writes the same file just after it has registered.
    until("the machine's file to settle", || {
        let machine: Value = serde_json::from_slice(&fs::read(herd.machine_file(&sick)).unwrap()).unwrap();
        machine["registered"] == true
    });
    herd.edit_machine(&sick, json!({"fault": "ready"}));
    until("a scale-down and a repair", || herd.has_event("ScaledDown") && herd.has_event("NodeUnhealthy"));
    let outages = herd.events("ClusterUnreachable").len();
    herd.request("DELETE", "/node-groups/idle").reply().ok();
    remove(&herd, "sick");
    outages
}

#[test]
fn a_watch_that_is_cut_and_resumes_is_no_outage() {
    let route = |server: &str, proxy| {
        format!("{{server: 'https://{proxy}', tls-server-name: '{}'}}", server.split(':').next().unwrap())
    };
    // A reset can also hit a request in flight.
    assert!(scales_down_and_repairs(Duration::ZERO, route) <= 1);
}

#[test]
fn outages_pause_deadlines_and_do_not_restart_them() {
    assert!(
        scales_down_and_repairs(Duration::from_secs(1), |_, proxy| format!("proxy-url: http://{proxy}")) >= 1
    );
}

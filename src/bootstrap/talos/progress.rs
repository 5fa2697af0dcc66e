//! What can be seen of a Talos VM from outside: its console, and the ports that it opens.

use std::{net::IpAddr, time::Duration};

use tokio::{net::TcpStream, time::timeout};

use crate::model::{Failure, FailureCode, GuestReport, StepName, log_tail};

/// Each step with the line that begins it. The kubelet is an image that Talos pulls.
const LINES: [(&str, StepName); 3] = [
    ("service[kubelet](Preparing)", StepName::Packages),
    ("service[kubelet](Running): Started", StepName::KubeletStart),
    ("service[kubelet](Running): Health check successful", StepName::TlsBootstrap),
];
/// Talos's own API, and the kubelet's.
const PORTS: [(u16, StepName); 2] = [(50000, StepName::Packages), (10250, StepName::TlsBootstrap)];
const CONNECT_LIMIT: Duration = Duration::from_secs(1);

/// `log` is without secrets.
pub fn read_console(log: String) -> GuestReport {
    let steps = LINES.iter().filter(|(line, _)| log.contains(line)).map(|(_, step)| *step).collect();
    let failure = log.contains("entering maintenance service").then(|| Failure {
        hint:
            "Use a `nocloud` image of Talos, such as `talos-1.12.6`, that is no older than the worker config."
                .into(),
        log_tail: log_tail(&log),
        ..FailureCode::JoinFailed.because("Talos did not take its machine config, and is in maintenance mode")
    });
    GuestReport { steps, failure, log }
}

pub async fn steps_by_ports(address: IpAddr) -> Vec<StepName> {
    let mut steps = Vec::new();
    for (port, step) in PORTS {
        let connection = timeout(CONNECT_LIMIT, TcpStream::connect((address, port))).await;
        steps.extend(connection.is_ok_and(|stream| stream.is_ok()).then_some(step));
    }
    steps
}

//! Names the cause of a failed join from the output of the step that failed.

use crate::model::{Failure, FailureCode, FailureCode::*};

const MAX_MESSAGE_CHARS: usize = 500;
const UNSIGNED_HINT: &str = "apt does not accept the repository's signature; the log says why. If its key has expired, \
    renew the key on your mirror, move to a maintained Kubernetes version, or use an image that has the node's programs.";

/// The first match wins: kubeadm wraps specific errors in general ones.
const KNOWN_CAUSES: &[(&str, FailureCode)] = &[
    ("nodeherd: waiting for the mounts failed", MountFailed),
    ("nodeherd: waiting for the node's network failed", NetworkNotReady),
    ("nodeherd: the pre_join script failed", PreJoinFailed),
    ("nodeherd: installing packages failed", PackagesFailed),
    ("nodeherd: starting containerd failed", RuntimeNotRunning),
    ("nodeherd: preparing the system failed", KernelSettingsMissing),
    ("nodeherd: the kubelet keeps exiting", KubeletExited),
    ("could not find a JWS signature", TokenNotSigned),
    ("failed to verify JWS signature", TokenRejected),
    ("cluster CA found in cluster-info ConfigMap is invalid", CaPinMismatch),
    ("certificate has expired or is not yet valid", ClockWrong),
    ("certificate is valid for", EndpointNotInCertificate),
    ("Node password rejected", NodeNameTaken),
    ("token CA hash does not match", CaPinMismatch),
    ("401 Unauthorized", TokenRejected),
    ("not authorized", TokenRejected),
    ("nodeherd: the agent keeps exiting", KubeletExited),
    ("failed to get CA certs", ApiServerUnreachable),
    ("couldn't validate the identity of the API Server", ApiServerUnreachable),
    ("[ERROR CRI]", RuntimeNotRunning),
    ("could not connect to the container runtime", RuntimeNotRunning),
    ("[ERROR FileContent--proc-sys-net", KernelSettingsMissing),
    ("[ERROR FileAvailable--etc-kubernetes", ImageAlreadyJoined),
    ("[ERROR Port-10250]", ImageAlreadyJoined),
    ("[ERROR FileExisting-", ProgramMissing),
    ("already exists in the cluster", NodeNameTaken),
    ("kubelet is not healthy", KubeletExited),
    ("127.0.0.1:10248/healthz", KubeletExited),
    (": Unauthorized", TokenRejected),
    ("[ERROR ", JoinFailed),
    ("nodeherd: the join_script failed", JoinFailed),
];

pub fn diagnose(output: &[&str]) -> Failure {
    let find =
        |(text, code): &(&str, FailureCode)| Some((*output.iter().rfind(|line| line.contains(text))?, *code));
    let message = match KNOWN_CAUSES.iter().find_map(find) {
        // These say where it failed; the why is in the lines before.
        Some((line, code)) if line.contains("nodeherd: ") || code == KubeletExited => {
            let place = line.rsplit("nodeherd: ").next().unwrap_or(line);
            (code, last_error(output).map_or(place.into(), |error| format!("{place}: {error}")))
        }
        Some((line, code)) => (code, line.trim().to_owned()),
        None => (JoinFailed, last_error(output).unwrap_or("the join script failed and said nothing").into()),
    };
    let (code, message) = message;
    let failure = code.because(message.chars().take(MAX_MESSAGE_CHARS).collect::<String>());
    if code == PackagesFailed && message.contains("is not signed") {
        Failure { hint: UNSIGNED_HINT.into(), ..failure }
    } else {
        failure
    }
}

/// The last line that reads like a fatal error, or else the last that says anything.
fn last_error<'a>(output: &[&'a str]) -> Option<&'a str> {
    let is_news =
        |line: &&str| !line.is_empty() && !line.contains("nodeherd: ") && !line.contains("kubelet.service");
    let lines = || output.iter().rev().map(|line| line.trim()).filter(is_news);
    let marks = ["\"command failed\"", "E: ", "curl: (", "error", "Error"];
    marks.iter().find_map(|mark| lines().find(|line| line.contains(mark))).or_else(|| lines().next())
}

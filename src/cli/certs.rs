//! `nodeherd certs`: a CA, and a server and a client certificate for Cluster Autoscaler's mutual TLS.

use std::{fs, io::Write, os::unix::fs::OpenOptionsExt, path::Path};

use anyhow::{Context, ensure};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};

use crate::cli::output::say;

const VALIDITY: std::time::Duration = std::time::Duration::from_hours(10 * 365 * 24);

fn params(name: &str, hosts: &[String]) -> anyhow::Result<CertificateParams> {
    let mut params = CertificateParams::new(hosts).context("--host")?;
    params.distinguished_name.push(DnType::CommonName, name);
    params.not_after = (std::time::SystemTime::now() + VALIDITY).into();
    Ok(params)
}

/// The CA's key is not kept, so nothing else can ever be signed by it.
pub fn run(folder: &Path, hosts: &[String]) -> anyhow::Result<()> {
    let is_host = |host: &&String| host.parse::<std::net::IpAddr>().is_ok() || url::Host::parse(host).is_ok();
    if let Some(host) = hosts.iter().find(|host| !is_host(host)) {
        anyhow::bail!("--host {host}: give a name or an address, without a scheme or a port");
    }
    let mut authority = params("nodeherd gRPC CA", &[])?;
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
    let mut files = vec![("ca.crt".to_owned(), authority.pem())];
    for (side, name, hosts, purpose) in [
        ("server", "nodeherd", hosts, ExtendedKeyUsagePurpose::ServerAuth),
        ("client", "cluster-autoscaler", &[][..], ExtendedKeyUsagePurpose::ClientAuth),
    ] {
        let mut params = params(name, hosts)?;
        let key = KeyPair::generate()?;
        params.extended_key_usages = vec![purpose];
        files.extend([
            (format!("{side}.crt"), params.signed_by(&key, &authority)?.pem()),
            (format!("{side}.key"), key.serialize_pem()),
        ]);
    }

    ensure!(
        files.iter().all(|(name, _)| !folder.join(name).exists()),
        "the folder {} has certificates already; make the new set in another",
        folder.display()
    );
    fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
    for (name, pem) in files {
        let path = folder.join(name);
        let file = fs::File::options().write(true).create_new(true).mode(0o600).open(&path);
        file.and_then(|mut file| file.write_all(pem.as_bytes()))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    say(format!(
        "Set grpc.certs_dir to {}, and give Cluster Autoscaler its ca.crt, client.crt and client.key.",
        folder.display()
    ));
    Ok(())
}

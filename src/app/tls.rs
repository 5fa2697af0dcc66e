use anyhow::{Context, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use rustls::{
    ServerConfig,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use sha2::{Digest, Sha256};
use x509_cert::{
    Certificate,
    der::{Decode, Encode},
};

use crate::config::Tls;

pub fn server_config(tls: &Tls) -> anyhow::Result<ServerConfig> {
    let chain =
        CertificateDer::pem_file_iter(&tls.cert_file).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let chain = chain.with_context(|| format!("tls.cert_file: cannot read {}", tls.cert_file.display()))?;
    ensure!(!chain.is_empty(), "tls.cert_file: {} holds no PEM certificate", tls.cert_file.display());
    let key = PrivateKeyDer::from_pem_file(&tls.key_file).with_context(|| {
        format!("tls.key_file: cannot read a PEM private key from {}", tls.key_file.display())
    })?;
    let builder = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into());
    let config =
        builder.with_safe_default_protocol_versions()?.with_no_client_auth().with_single_cert(chain, key);
    config.context("tls.key_file does not go with tls.cert_file")
}

/// The key's hash, as curl's `--pinnedpubkey` takes it. A guest then needs neither a CA nor the right time.
pub fn public_key_pin(tls: &Tls) -> anyhow::Result<String> {
    let leaf = Certificate::from_der(&CertificateDer::from_pem_file(&tls.cert_file)?)?;
    let key = leaf.tbs_certificate().subject_public_key_info().to_der()?;
    Ok(format!("sha256//{}", STANDARD.encode(Sha256::digest(key))))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Not every crypto provider of rustls has it.
    #[test]
    fn a_p521_key_is_accepted() {
        let folder = tempfile::tempdir().unwrap();
        let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P521_SHA512).unwrap();
        let certificate = rcgen::CertificateParams::new(["a".into()]).unwrap().self_signed(&key).unwrap();
        let tls = Tls { cert_file: folder.path().join("cert"), key_file: folder.path().join("key") };
        std::fs::write(&tls.cert_file, certificate.pem()).unwrap();
        std::fs::write(&tls.key_file, key.serialize_pem()).unwrap();
        server_config(&tls).unwrap();
    }
}

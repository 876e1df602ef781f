//! Certificates and keys in PEM files, for either end of a TLS connection.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::CertifiedKey;
use rustls::{CertificateError, Error, RootCertStore};

use crate::text::TextFile;

#[expect(
    deprecated,
    reason = "the other provider is far larger, and slow to build"
)]
pub fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// The file as a strict parser wants it.
pub fn tidy(file: &TextFile) -> String {
    file.lines().flat_map(|line| [line, "\n"]).collect()
}

/// The authorities in `file`.
pub fn roots(file: &TextFile) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(file)? {
        (roots.add(certificate))
            .with_context(|| format!("{} holds a bad certificate", file.path.display()))?;
    }
    Ok(roots)
}

/// A chain of certificates that has not expired, with the key of its first.
pub fn identity(chain: &TextFile, key: &TextFile) -> Result<Arc<CertifiedKey>> {
    let (chain_path, key_path) = (chain.path.display(), key.path.display());
    let certificates = certificates(chain)?;
    check_leaf(&certificates[0]).with_context(|| format!("cannot use {chain_path}"))?;
    ensure!(
        !key.text.contains("ENCRYPTED"),
        "the key in {key_path} has a passphrase: `openssl pkey` removes it"
    );
    let secret = PrivateKeyDer::from_pem_slice(tidy(key).as_bytes())
        .map_err(|error| explain(key, "private key", &error))?;
    match CertifiedKey::from_der(certificates, secret, &provider()) {
        Ok(identity) => Ok(identity.into()),
        Err(Error::InconsistentKeys(_)) => Err(anyhow!(
            "the key in {key_path} is not that of the first certificate in {chain_path}"
        )),
        Err(error) => Err(anyhow!(
            "cannot use the key in {key_path}, which must be RSA of 2048 to 4096 bits, P-256, \
             P-384 or Ed25519: {error}"
        )),
    }
}

fn check_leaf(leaf: &CertificateDer) -> Result<()> {
    // Only the peer knows the issuer, but the dates are checked before one is looked for.
    let verdict = rustls::client::verify_server_cert_signed_by_trust_anchor(
        &ParsedCertificate::try_from(leaf).context("it is no X.509 certificate of version 3")?,
        &RootCertStore::empty(),
        &[],
        UnixTime::now(),
        &[],
    );
    let has_expired = matches!(
        verdict,
        Err(Error::InvalidCertificate(
            CertificateError::Expired | CertificateError::ExpiredContext { .. }
        ))
    );
    ensure!(!has_expired, "the certificate has expired");
    Ok(())
}

/// At least one.
pub fn certificates(file: &TextFile) -> Result<Vec<CertificateDer<'static>>> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(tidy(file).as_bytes()).collect();
    all.and_then(|all| match all.is_empty() {
        true => Err(pem::Error::NoItemsFound),
        false => Ok(all),
    })
    .map_err(|error| explain(file, "certificate", &error))
}

/// The parser's own messages can quote the file, which may hold a key.
fn explain(file: &TextFile, what: &str, error: &pem::Error) -> anyhow::Error {
    let path = file.path.display();
    match error {
        pem::Error::NoItemsFound => anyhow!("{path} holds no {what} in PEM form"),
        pem::Error::MissingSectionEnd { .. } => {
            anyhow!("{path} is cut short: it lacks an END line")
        }
        _ => anyhow!("{path} is not valid PEM"),
    }
}

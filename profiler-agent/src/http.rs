//! What the HTTP and gRPC clients of the profiler have in common.

use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use tonic::transport::{ClientTlsConfig, Identity};
use ureq::config::ConfigBuilder;
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};
use ureq::typestate::AgentScope;

use crate::pem;
use crate::text::TextFile;

pub const USER_AGENT: &str = concat!("profiler/", env!("CARGO_PKG_VERSION"));
const CONNECT_LIMIT: Duration = Duration::from_secs(10);

/// The files of a chain of certificates and of its key.
type IdentityFiles<'a> = Option<(&'a Path, &'a Path)>;

pub fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host == "localhost" || address.is_ok_and(|ip| ip.is_loopback())
}

/// A blocking client that trusts `roots`, and for which no status is an error.
pub fn client(roots: RootCerts) -> ConfigBuilder<AgentScope> {
    client_with(roots, None)
}

/// A [`client`] that trusts the authorities in `ca_file`, or else the system's.
pub fn client_from_files(
    ca_file: Option<&Path>,
    identity: IdentityFiles,
) -> Result<ConfigBuilder<AgentScope>> {
    let certificates = |file: &TextFile| -> Result<Vec<_>> {
        let all = pem::certificates(file)?.into_iter();
        Ok(all
            .map(|der| Certificate::from_der(&der).to_owned())
            .collect())
    };
    let roots = match ca_file {
        Some(path) => certificates(&TextFile::read(path)?)?.into(),
        None => RootCerts::PlatformVerifier,
    };
    let identity = read_identity(identity)?.map(|(chain, key)| {
        let key = PrivateKey::from_pem(pem::tidy(&key).as_bytes())?;
        anyhow::Ok(ClientCert::new_with_certs(&certificates(&chain)?, key))
    });
    Ok(client_with(roots, identity.transpose()?))
}

fn client_with(roots: RootCerts, identity: Option<ClientCert>) -> ConfigBuilder<AgentScope> {
    let tls = TlsConfig::builder()
        .root_certs(roots)
        .client_cert(identity)
        .unversioned_rustls_crypto_provider(pem::provider().into());
    ureq::Agent::config_builder()
        .tls_config(tls.build())
        .user_agent(USER_AGENT)
        .http_status_as_error(false)
        // No host is contacted but those that were named.
        .proxy(None)
        .max_redirects(0)
        .timeout_resolve(Some(CONNECT_LIMIT))
        .timeout_connect(Some(CONNECT_LIMIT))
}

/// As [`client_from_files`], for gRPC.
pub fn grpc_tls(ca_file: Option<&Path>, identity: IdentityFiles) -> Result<ClientTlsConfig> {
    let tls = match ca_file {
        Some(path) => {
            ClientTlsConfig::new().trust_anchors(pem::roots(&TextFile::read(path)?)?.roots)
        }
        None => ClientTlsConfig::new().with_native_roots(),
    };
    Ok(match read_identity(identity)? {
        Some((chain, key)) => tls.identity(Identity::from_pem(pem::tidy(&chain), pem::tidy(&key))),
        None => tls,
    })
}

fn read_identity(files: IdentityFiles) -> Result<Option<(TextFile, TextFile)>> {
    let Some((chain, key)) = files else {
        return Ok(None);
    };
    let (chain, key) = (TextFile::read(chain)?, TextFile::read(key)?);
    // For its messages, which name the file at fault.
    pem::identity(&chain, &key)?;
    Ok(Some((chain, key)))
}

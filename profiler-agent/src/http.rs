//! What every blocking HTTP client of the profiler has in common.

use std::time::Duration;

use ureq::config::ConfigBuilder;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::typestate::AgentScope;

const CONNECT_LIMIT: Duration = Duration::from_secs(10);

/// A client that trusts `roots`, and for which no status is an error.
pub fn client(roots: RootCerts) -> ConfigBuilder<AgentScope> {
    let tls = TlsConfig::builder()
        .root_certs(roots)
        .unversioned_rustls_crypto_provider(crate::pem::provider().into());
    ureq::Agent::config_builder()
        .tls_config(tls.build())
        .user_agent(concat!("profiler/", env!("CARGO_PKG_VERSION")))
        .http_status_as_error(false)
        // No host is contacted but those that were named.
        .proxy(None)
        .max_redirects(0)
        .timeout_resolve(Some(CONNECT_LIMIT))
        .timeout_connect(Some(CONNECT_LIMIT))
}

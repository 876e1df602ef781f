//! The agent's end of TLS.

use std::io;
use std::sync::Arc;

use anyhow::Result;
use rustls::ServerConfig;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use rustls::sign::SingleCertAndKey;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use crate::pem;
use crate::text::TextFile;

const HANDSHAKE_RECORD: u8 = 22;
const NOT_TLS: &[u8] = b"HTTP/1.0 400 Bad Request\r\n\r\nThis port speaks TLS: use https://\n";

#[derive(Clone)]
pub struct Tls {
    acceptor: TlsAcceptor,
    clients: Arc<dyn ClientCertVerifier>,
}

impl Tls {
    pub fn new(chain: &TextFile, key: &TextFile, client_ca: Option<&TextFile>) -> Result<Self> {
        let provider = Arc::new(pem::provider());
        let clients = match client_ca.map(pem::roots).transpose()? {
            // A kubelet's probe has no certificate. So the handshake lets a client without one
            // through, and the guard keeps it to the open routes.
            Some(roots) => {
                WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
                    .allow_unauthenticated()
                    .build()?
            }
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let identity = SingleCertAndKey::from(pem::identity(chain, key)?);
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(clients.clone())
            .with_cert_resolver(Arc::new(identity));
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(Self {
            acceptor: Arc::new(config).into(),
            clients,
        })
    }

    pub async fn accept(&self, mut stream: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        let mut first = [HANDSHAKE_RECORD];
        stream.peek(&mut first).await?;
        if first != [HANDSHAKE_RECORD] {
            stream.write_all(NOT_TLS).await?;
            stream.shutdown().await?;
            // Closing with the request unread would reset the connection, and lose the answer.
            tokio::io::copy(&mut stream, &mut tokio::io::sink()).await?;
            return Err(io::Error::other("it does not speak TLS"));
        }
        self.acceptor.accept(stream).await
    }

    pub fn is_mutual(&self) -> bool {
        self.clients.offer_client_auth()
    }

    /// Whether an authority that is trusted now has signed a client's chain.
    pub fn trusts(&self, chain: &[CertificateDer]) -> bool {
        let verify = |(leaf, rest)| self.clients.verify_client_cert(leaf, rest, UnixTime::now());
        self.is_mutual()
            && chain
                .split_first()
                .is_some_and(|parts| verify(parts).is_ok())
    }
}

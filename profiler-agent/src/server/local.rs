//! A Unix socket in the data directory, by which commands find the agent of their own machine
//! whatever its address, tokens and certificates.
//!
//! It admits root and the agent's own user, who can read the history's files anyway.

use std::convert::Infallible;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use axum::Router;
use tokio::net::UnixListener;

use super::auth::Standing;
use super::connections::{converse, pause_after};
use crate::token;

pub struct LocalSocket {
    listener: UnixListener,
    path: PathBuf,
}

impl LocalSocket {
    /// The agent can do without it, so a failure is only logged.
    pub fn bind(data_dir: &Path) -> Option<Self> {
        let path = token::socket_path(data_dir);
        let bind = || -> io::Result<UnixListener> {
            token::create_data_dir(data_dir)?;
            let is_socket = fs::metadata(&path).is_ok_and(|file| file.file_type().is_socket());
            if is_socket && UnixStream::connect(&path).is_err() {
                // An agent that was killed has left it.
                fs::remove_file(&path)?;
            }
            let listener = UnixListener::bind(&path)?;
            fs::set_permissions(&path, Permissions::from_mode(0o600))?;
            Ok(listener)
        };
        let listener = bind().inspect_err(|error| {
            let path = path.display();
            log::warn!("cannot listen on {path}: {error}. Commands may need --server");
        });
        listener.ok().map(|listener| Self { listener, path })
    }

    pub async fn accept(self, router: &Router) -> Infallible {
        let owners = [0, rustix::process::geteuid().as_raw()];
        loop {
            match self.listener.accept().await {
                // The socket's mode is not enough, since it is set after the socket is made.
                Ok((stream, _))
                    if stream
                        .peer_cred()
                        .is_ok_and(|peer| owners.contains(&peer.uid())) =>
                {
                    let router = router.clone();
                    tokio::spawn(async move { converse(stream, router, &Standing::owner()).await });
                }
                Ok(_stranger) => {}
                Err(error) => pause_after(error).await,
            }
        }
    }
}

impl Drop for LocalSocket {
    fn drop(&mut self) {
        // If it stays, the next agent removes it.
        let _ = fs::remove_file(&self.path);
    }
}

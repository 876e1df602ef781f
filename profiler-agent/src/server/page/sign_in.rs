//! The link that opens the page, signed in.

use std::io::{self, IsTerminal, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use crate::server::access::Credentials;

/// Only to a terminal, since a log must not hold the token. A browser sends no fragment anywhere.
pub fn print_link(mut address: SocketAddr, credentials: &Credentials) {
    if !io::stderr().is_terminal() {
        return;
    }
    if address.ip().is_unspecified() {
        address.set_ip(match address {
            SocketAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
            SocketAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
        });
    }
    let scheme = credentials.tls.as_ref().map_or("http", |_| "https");
    let token = credentials.query_tokens.first();
    let fragment = token.map(|token| format!("#{}", token.as_form_field()));
    let link = format!("{scheme}://{address}/{}", fragment.unwrap_or_default());
    // The terminal may have gone.
    let _ = writeln!(io::stderr(), "The page: {link}");
}

//! Keeping out the web pages of other sites, which can make a browser send requests here.
//!
//! No answer has CORS headers, so such a page cannot read one. That leaves what a browser lets it
//! embed, and pages that become of our own origin by pointing their name at this address.

use std::net::IpAddr;

use anyhow::{Result, ensure};
use axum::extract::Request;
use axum::http::header::{HOST, X_CONTENT_TYPE_OPTIONS};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Version};

/// Whether a browser says that another origin's page asks, other than by following a link.
pub fn is_from_other_page(headers: &HeaderMap) -> bool {
    let is = |name, value| headers.get(name).is_some_and(|found| found == value);
    (is("sec-fetch-site", "cross-site") || is("sec-fetch-site", "same-site"))
        && !is("sec-fetch-dest", "document")
}

/// Whether a plaintext request may come from a browser, by a name that a stranger controls.
pub fn is_by_other_name(request: &Request, allowed: &[String]) -> bool {
    // Browsers always send the header, and speak HTTP/2 only with TLS.
    let header = request.headers().get(HOST);
    let Some(header) = header.filter(|_| request.version() < Version::HTTP_2) else {
        return false;
    };
    let Ok(authority) = Authority::try_from(header.as_bytes()) else {
        return true;
    };
    let name = canonical(authority.host());
    let is_address = name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
    !is_address && name != "localhost" && !allowed.contains(&name)
}

pub fn parse_name(text: &str) -> Result<String> {
    let name = canonical(text.trim());
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    ensure!(
        !name.is_empty() && name.chars().all(is_allowed),
        "it must be a host's name alone, with no scheme, port or wildcard"
    );
    Ok(name)
}

fn canonical(name: &str) -> String {
    name.trim_end_matches('.').to_ascii_lowercase()
}

/// For the addresses to which a browser does not say who asks: plaintext beyond loopback.
pub fn forbid_embedding(answer: &mut HeaderMap) {
    let value = HeaderValue::from_static;
    answer.insert("cross-origin-resource-policy", value("same-origin"));
    answer.insert(X_CONTENT_TYPE_OPTIONS, value("nosniff"));
}

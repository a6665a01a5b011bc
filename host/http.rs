//! What all of the bridge's HTTP clients have in common.

use std::time::Duration;

use reqwest::{Client, ClientBuilder};

const CONNECT_LIMIT: Duration = Duration::from_secs(10);

/// For URLs like this one. It follows no redirect.
pub fn client(url: &str) -> ClientBuilder {
    #[allow(
        deprecated,
        reason = "the other provider takes minutes to build, for key exchanges that are not needed"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let builder = Client::builder()
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(CONNECT_LIMIT);
    // Plain HTTP is for this machine or its network: no proxy may see it, and it needs no certificates.
    if url.starts_with("http:") { builder.tls_certs_only([]).no_proxy() } else { builder }
}

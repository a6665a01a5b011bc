//! Fetches a component over HTTPS.

use std::time::Duration;

use anyhow::{Result, ensure};
use reqwest::Url;
use reqwest::redirect::Policy;

use crate::http;
use crate::plugins::check_size;

/// Hosts of releases send a download on to their storage.
const MAX_REDIRECTS: usize = 5;
const SILENCE_LIMIT: Duration = Duration::from_secs(60);
const TIME_LIMIT: Duration = Duration::from_secs(1800);

/// Without the parts that can hold a key.
pub fn shown(url: &Url) -> String {
    let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
    format!("{}://{}{port}{}", url.scheme(), url.host_str().unwrap_or_default(), url.path())
}

pub async fn fetch(url: Url) -> Result<Vec<u8>> {
    let client = http::client(url.as_str()).https_only(true).referer(false);
    let client = client.redirect(Policy::limited(MAX_REDIRECTS));
    let client = client.read_timeout(SILENCE_LIMIT).timeout(TIME_LIMIT).build()?;
    let mut response = client.get(url).send().await.map_err(reqwest::Error::without_url)?;
    ensure!(response.status().is_success(), "the server answered {}", response.status());
    check_size(response.content_length().unwrap_or_default())?;
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
        bytes.extend_from_slice(&chunk);
        check_size(bytes.len() as u64)?;
    }
    Ok(bytes)
}

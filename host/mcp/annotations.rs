//! Asks an MCP server which of its tools it calls read-only.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use reqwest::redirect::{Action, Attempt, Policy};
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::transport::{IntoTransport, StreamableHttpClientTransport};
use rmcp::{RoleClient, ServiceExt};

use crate::http;
use crate::process::{Stdin, Stdout};

const LISTING_LIMIT: Duration = Duration::from_secs(60);
const MAX_REDIRECTS: usize = 5;

pub async fn over_stdio(stdin: Stdin, stdout: Stdout) -> Result<Vec<String>> {
    read_only_tools((stdout, stdin)).await
}

pub async fn over_http(url: &str, headers: &BTreeMap<String, String>) -> Result<Vec<String>> {
    let headers = headers.iter().map(|(name, value)| Ok((name.parse()?, value.parse()?)));
    let config = StreamableHttpClientTransportConfig::with_uri(url)
        .custom_headers(headers.collect::<Result<_>>()?);
    let client = http::client(url).redirect(Policy::custom(within_origin)).build()?;
    let transport = StreamableHttpClientTransport::with_client(client, config);
    // The cause would quote the URL, which can hold a key.
    read_only_tools(transport)
        .await
        .map_err(|_| anyhow!("its url does not list any tools; check the entry"))
}

/// Many servers send `/mcp` to `/mcp/`. Another origin must not get the headers, which hold keys.
fn within_origin(attempt: Attempt) -> Action {
    let earlier = attempt.previous();
    let is_same = earlier.iter().all(|url| url.origin() == attempt.url().origin());
    if is_same && earlier.len() <= MAX_REDIRECTS { attempt.follow() } else { attempt.stop() }
}

async fn read_only_tools<E, A>(
    transport: impl IntoTransport<RoleClient, E, A>,
) -> Result<Vec<String>>
where
    E: std::error::Error + Send + Sync + 'static,
{
    let listing = async {
        let client = ().serve(transport).await?;
        let has_tools =
            client.peer_info().is_some_and(|server| server.capabilities.tools.is_some());
        let tools = if has_tools { client.list_all_tools().await? } else { Vec::new() };
        let _ = client.cancel().await;
        anyhow::Ok(tools)
    };
    let mut tools = tokio::time::timeout(LISTING_LIMIT, listing)
        .await
        .context("it did not list its tools in time")??;
    tools.retain(|tool| {
        tool.annotations.as_ref().is_some_and(|hints| hints.read_only_hint == Some(true))
    });
    Ok(tools.into_iter().map(|tool| tool.name.into()).collect())
}

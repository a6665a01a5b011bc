//! Asks an MCP server which of its tools it calls read-only.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::transport::{IntoTransport, StreamableHttpClientTransport};
use rmcp::{RoleClient, ServiceExt};

use crate::connection::http_client;
use crate::process::{self, Launch};

const LISTING_LIMIT: Duration = Duration::from_secs(60);

pub async fn over_stdio(launch: Launch) -> Result<Vec<String>> {
    let process::Started { stdin, stdout, tree } = process::start(launch)?;
    let listed = read_only_tools((stdout, stdin)).await;
    tree.kill();
    // Its stderr is left out, as it could quote the keys in its environment.
    let exit = tree.exit().await;
    listed.with_context(|| format!("it {}", exit.cause))
}

pub async fn over_http(url: &str, headers: &BTreeMap<String, String>) -> Result<Vec<String>> {
    let headers = headers.iter().map(|(name, value)| Ok((name.parse()?, value.parse()?)));
    let config = StreamableHttpClientTransportConfig::with_uri(url)
        .custom_headers(headers.collect::<Result<_>>()?);
    let transport = StreamableHttpClientTransport::with_client(http_client(url).build()?, config);
    // The cause would quote the URL, which can hold a key.
    read_only_tools(transport)
        .await
        .map_err(|_| anyhow!("its url does not list any tools; check the entry"))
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

//! An adapter's HTTP requests and event streams, to its own loopback port.

mod cutting;

use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures::{FutureExt, StreamExt};
use reqwest::{Client, Response};

use self::cutting::Cutter;
use super::framing::Events;
use super::{Inputs, pipes};
use crate::http::client;
use crate::plugins::wit::{self, Product};

const MAX_BODY_BYTES: usize = 64 << 20;
/// Shorter than servers keep an idle connection, or a request could race with their closing it.
const POOL_IDLE_LIMIT: Duration = Duration::from_secs(2);
const MAX_CHUNKS_PER_BATCH: usize = 64;

pub async fn exchange(request: wit::HttpRequest) -> Result<Product> {
    let extra: serde_json::Value = serde_json::from_str(&request.extra).unwrap_or_default();
    let mut cutter = extra["maxStringBytes"].as_u64().map(|limit| Cutter::new(limit as usize));
    let mut response = send(request).await?;
    let headers = response.headers().iter();
    let headers = headers
        .map(|(name, value)| (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into()));
    let (status, headers, mut body) = (response.status().as_u16(), headers.collect(), Vec::new());
    while let Some(chunk) = response.chunk().await? {
        match &mut cutter {
            Some(cutter) => cutter.feed(&chunk, &mut body),
            None => body.extend(chunk),
        }
        ensure!(body.len() <= MAX_BODY_BYTES, "the response is over {} MiB", MAX_BODY_BYTES >> 20);
    }
    Ok(Product::Response(wit::HttpResponse {
        status,
        headers,
        body: String::from_utf8_lossy(&body).into(),
    }))
}

pub async fn stream(id: u64, request: wit::HttpRequest, inputs: Inputs) -> Result<Product> {
    let response = send(request).await?;
    ensure!(response.status().is_success(), "the event stream was refused: {}", response.status());
    let (mut chunks, mut events) = (response.bytes_stream().fuse(), Events::default());
    while let Some(first) = chunks.next().await {
        let arrived = std::iter::from_fn(|| chunks.next().now_or_never().flatten());
        let (mut frames, mut end) = (Vec::new(), Ok(()));
        for chunk in std::iter::once(first).chain(arrived).take(MAX_CHUNKS_PER_BATCH) {
            end = end.and(chunk.map(|chunk| frames.extend(events.feed(&chunk))));
        }
        pipes::deliver(wit::Source::EventStream(id), frames, &inputs).await;
        end?;
    }
    Ok(Product::Done)
}

async fn send(request: wit::HttpRequest) -> Result<Response> {
    static LOOPBACK: OnceLock<Client> = OnceLock::new();
    let url = format!("http://127.0.0.1:{}{}", request.port, request.path);
    let loopback = match LOOPBACK.get() {
        Some(loopback) => loopback,
        None => {
            let built = client(&url).pool_idle_timeout(POOL_IDLE_LIMIT).build()?;
            LOOPBACK.get_or_init(|| built)
        }
    };
    let mut builder = loopback.request(request.method.parse()?, url);
    for (name, value) in request.headers {
        builder = builder.header(name, value);
    }
    if let Some(body) = request.body {
        builder = builder.body(body);
    }
    Ok(builder.send().await?)
}

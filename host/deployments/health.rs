//! What answers at a deployment's `healthUrl`.

use std::io::ErrorKind;
use std::time::Duration;

use reqwest::{StatusCode, Url};

use crate::config::Deployment;
use crate::http;

const ANSWER_LIMIT: Duration = Duration::from_secs(2);

#[derive(Clone, PartialEq)]
pub enum Health {
    Answers(StatusCode),
    Slow,
    /// With the cause.
    Unreachable(String),
}

impl Health {
    pub async fn of(deployment: &Deployment) -> Self {
        let url = &deployment.health_url;
        let ask = async {
            http::client(url).no_proxy().timeout(ANSWER_LIMIT).build()?.get(url).send().await
        };
        match ask.await {
            Ok(answer) => Self::Answers(answer.status()),
            Err(error) if error.is_timeout() => Self::Slow,
            Err(error) => {
                Self::Unreachable(anyhow::Error::from(error.without_url()).root_cause().to_string())
            }
        }
    }

    pub fn is_good(&self) -> bool {
        matches!(self, Self::Answers(status) if status.is_success())
    }

    pub fn is_anyone_there(&self) -> bool {
        !matches!(self, Self::Unreachable(_))
    }

    /// The server is up, and has nothing at that URL for us.
    pub fn is_wrong_url(&self) -> bool {
        matches!(self, Self::Answers(it) if it.is_client_error() || it.is_redirection())
    }

    pub fn describe(&self, deployment: &Deployment) -> String {
        // A login or a query may hold a key.
        let shown = |url: Url| url.origin().ascii_serialization() + url.path();
        let url = Url::parse(&deployment.health_url).map(shown).unwrap_or_default();
        match self {
            Self::Answers(status) => format!("its healthUrl {url} answers {status}"),
            Self::Slow => format!("its healthUrl {url} gives no answer in {ANSWER_LIMIT:?}"),
            Self::Unreachable(cause) => format!("its healthUrl {url} cannot be reached: {cause}"),
        }
    }
}

/// Whether nothing listens there. It makes no request, so a busy server is neither slowed nor blamed.
pub async fn is_closed(deployment: &Deployment) -> bool {
    let Ok(url) = Url::parse(&deployment.health_url) else { return false };
    let (host, port) = (url.host_str().unwrap_or_default(), url.port_or_known_default());
    let connecting = tokio::net::TcpStream::connect(format!("{host}:{}", port.unwrap_or(0)));
    let outcome = tokio::time::timeout(ANSWER_LIMIT, connecting).await;
    matches!(outcome, Ok(Err(error)) if error.kind() == ErrorKind::ConnectionRefused)
}

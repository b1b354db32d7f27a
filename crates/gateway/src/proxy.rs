//! A company's HTTP proxy, through which the gateway's connections go by `CONNECT`.

use std::fmt;
use std::net::SocketAddr;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use forkyard_model::policy::{Pattern, parse_subnet};
use http::Request;
use http::header::{HOST, PROXY_AUTHORIZATION};
use http_body_util::Empty;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use ipnet::IpNet;
use percent_encoding::percent_decode_str;
use tokio::net::TcpStream;
use url::Url;

use crate::GatewayResources;
use crate::outbound::Outbound;
use crate::policy::Destination;
use crate::record::FlowError;

/// The operator names it, so the denied ranges do not apply to its own address.
#[derive(Clone)]
pub struct Proxy {
    pub(crate) url: Url,
}

/// Hosts that are dialled without the proxy.
#[derive(Clone, Debug)]
pub enum Bypass {
    Domain(Pattern),
    Subnet(IpNet),
}

impl GatewayResources {
    pub fn proxy_for(&self, route: &Destination) -> Option<&Proxy> {
        let covers = |bypass: &Bypass| match bypass {
            Bypass::Domain(pattern) => route.name.as_ref().is_some_and(|name| pattern.matches(name)),
            Bypass::Subnet(subnet) => route.address.is_some_and(|address| subnet.contains(&address)),
        };
        self.proxy.as_ref().filter(|_| !self.no_proxy.iter().any(covers))
    }
}

impl Proxy {
    /// Asks for the route's address if it has one, and otherwise for its name.
    pub(crate) async fn connect(&self, route: &Destination) -> Result<Outbound, FlowError> {
        let target = match route.address {
            Some(address) => SocketAddr::new(address, route.port).to_string(),
            None => format!("{}:{}", route.host(), route.port),
        };
        let mut request = Request::connect(&target).header(HOST, &target);
        if let Some(credentials) = self.credentials() {
            request = request.header(PROXY_AUTHORIZATION, format!("Basic {}", STANDARD.encode(credentials)));
        }
        let request = request.body(Empty::<Bytes>::new()).map_err(FlowError::other)?;

        let socket = TcpStream::connect(self.address()).await.map_err(unreachable)?;
        let (mut sender, connection) = http1::handshake(TokioIo::new(socket)).await.map_err(unreachable)?;
        let tunnel = async {
            let response = sender.send_request(request).await.map_err(unreachable)?;
            if !response.status().is_success() {
                return Err(FlowError::other(format!("the upstream proxy answered {}", response.status())));
            }
            hyper::upgrade::on(response).await.map_err(unreachable)
        };
        let (tunnel, ()) =
            tokio::try_join!(tunnel, async { connection.with_upgrades().await.map_err(unreachable) })?;
        let parts = tunnel.downcast::<TokioIo<TcpStream>>().expect("this is the socket that hyper was given");
        Ok(Outbound { stream: parts.io.into_inner(), early: parts.read_buf })
    }

    fn address(&self) -> String {
        format!("{}:{}", self.url.host_str().unwrap_or_default(), self.url.port().unwrap_or(80))
    }

    fn credentials(&self) -> Option<Vec<u8>> {
        let (user, password) = (self.url.username(), self.url.password().unwrap_or_default());
        (!user.is_empty()).then(|| percent_decode_str(&format!("{user}:{password}")).collect())
    }
}

fn unreachable(error: impl fmt::Display) -> FlowError {
    FlowError::other(format!("cannot use the upstream proxy: {error}"))
}

impl FromStr for Proxy {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let url = Url::parse(text).ok().filter(|url| url.scheme() == "http" && url.path() == "/");
        url.map(|url| Self { url }).ok_or("write it as http://HOST:PORT or http://USER:PASSWORD@HOST:PORT")
    }
}

impl FromStr for Bypass {
    type Err = &'static str;

    /// A leading dot, as `NO_PROXY` has it, means `*.`.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match (parse_subnet(text), text.trim().strip_prefix('.')) {
            (Some(subnet), _) => Ok(Self::Subnet(subnet)),
            (None, Some(parent)) => format!("*.{parent}").parse().map(Self::Domain),
            (None, None) => text.parse().map(Self::Domain),
        }
    }
}

impl fmt::Debug for Proxy {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Proxy").field(&self.address()).finish()
    }
}

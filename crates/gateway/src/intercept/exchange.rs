//! One request and its response.

use std::sync::Arc;

use bytes::Bytes;
use forkyard_model::hop;
use forkyard_model::policy::HostName;
use http::header::{CONTENT_TYPE, TRANSFER_ENCODING, UPGRADE};
use http::{HeaderValue, Method, Request, Response, StatusCode, Version};
use http_body_util::{Either, Full};
use hyper::body::{Body, Incoming};
use hyper::rt::Executor;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;

use super::Tasks;
use super::body::Passing;
use super::message::{self, RequestRefusal};
use super::upstream::{self, Upstream};
use crate::guest::Flow;
use crate::policy::{Basis, Destination, FlowPurpose, Head, Treatment};
use crate::record::FlowError;

type GuestResponse = Response<Either<Passing, Full<Bytes>>>;

/// The host that one connection stands in for.
pub struct InterceptedHost {
    flow: Arc<Flow>,
    name: HostName,
    port: u16,
    origin: Upstream,
    forwarders: Upstream,
}

impl InterceptedHost {
    /// HTTP/2 is offered upstream only if the guest speaks it, as it has no upgrade to WebSocket.
    pub fn new(flow: &Arc<Flow>, name: HostName, port: u16, is_http2: bool) -> Self {
        let origin = upstream::to_origin(flow, Destination::named(&name, port), is_http2);
        Self { flow: Arc::clone(flow), name, port, origin, forwarders: upstream::to_forwarders(flow) }
    }

    pub async fn answer(&self, request: Request<Incoming>) -> GuestResponse {
        self.exchange(request).await.unwrap_or_else(|RequestRefusal(status, problem)| {
            let mut response =
                Response::new(Either::Right(format!("Forkyard's gateway: {problem}\n").into()));
            *response.status_mut() = status;
            response
                .headers_mut()
                .insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
            response
        })
    }

    async fn exchange(&self, request: Request<Incoming>) -> Result<GuestResponse, RequestRefusal> {
        let (mut request, body) = request.into_parts();
        let body = Passing::request(body, Tasks(Arc::clone(&self.flow)));
        message::check(&mut request, &self.name)?;
        let head = Head {
            name: self.name.clone(),
            method: request.method.clone(),
            uri: request.uri.clone(),
            headers: request.headers.clone(),
        };
        let judge = || -> Result<_, RequestRefusal> {
            let treatment = self
                .flow
                .guest
                .rules()
                .map_err(unavailable)?
                .treat(&head)
                .map_err(RequestRefusal::bad_request)?;
            let permission = self.flow.branch(FlowPurpose::Request(Arc::new(head), treatment.clone()));
            Ok((treatment, permission.map_err(unavailable)?))
        };
        let (treatment, permission) = self.flow.guest.allowance.matching.spend(judge).await?;
        let upstream = match treatment {
            Treatment::Respond(direct) => {
                let mut response = Response::new(Either::Right(direct.body.into()));
                (*response.status_mut(), *response.headers_mut()) = (direct.status, direct.headers);
                return Ok(response);
            }
            Treatment::Send { headers, .. } => {
                message::to_origin(&mut request, headers).map(|()| &self.origin)?
            }
            Treatment::Forward(url) => {
                let token = self.flow.guest.owner.issue_token(message::audience(&url).to_owned()).await;
                let token =
                    token.ok_or_else(|| self.failed(&FlowError::other("its token could not be signed")))?;
                message::to_forwarder(&mut request, &url, &self.name, self.port, &token)
                    .map(|()| &self.forwarders)?
            }
        };
        if request.method == Method::GET && body.size_hint().exact().is_none() && !body.is_end_stream() {
            // Without this, hyper takes a GET to have no body.
            request.headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
        }
        let upgrade =
            request.extensions.remove::<OnUpgrade>().filter(|_| request.headers.contains_key(UPGRADE));
        let response = upstream.request(Request::from_parts(request, body)).await;
        self.pass_back(response.map_err(|error| self.failed(&FlowError::other(error)))?, upgrade, permission)
    }

    fn pass_back(
        &self,
        mut response: Response<Incoming>,
        upgrade: Option<OnUpgrade>,
        permission: Flow,
    ) -> Result<GuestResponse, RequestRefusal> {
        let switches = response.status() == StatusCode::SWITCHING_PROTOCOLS;
        let websocket = switches && hop::is_websocket(response.headers());
        hop::end(response.headers_mut(), websocket);
        *response.version_mut() = Version::HTTP_11;
        if !switches {
            return Ok(response.map(|body| Either::Left(Passing::response(body, permission))));
        }
        let inside = upgrade.filter(|_| response.headers().contains_key(UPGRADE));
        let inside =
            inside.ok_or_else(|| self.failed(&FlowError::other("the host switched protocols unasked")))?;
        let outside = hyper::upgrade::on(&mut response);
        Tasks(Arc::clone(&self.flow)).execute(async move {
            let _permission = permission;
            if let Ok((inside, outside)) = tokio::try_join!(inside, outside) {
                _ = tokio::io::copy_bidirectional(&mut TokioIo::new(inside), &mut TokioIo::new(outside))
                    .await;
            }
        });
        Ok(response.map(|_| Either::Right(Full::default())))
    }

    fn failed(&self, failure: &FlowError) -> RequestRefusal {
        match failure {
            FlowError::Denied(basis) => self.flow.record.denied_part(basis),
            FlowError::Failed(_) => self.flow.record.fail(failure),
        }
        RequestRefusal(
            StatusCode::BAD_GATEWAY,
            format!("The request for {} was not passed on: {failure}.", self.name),
        )
    }
}

fn unavailable(basis: Basis) -> RequestRefusal {
    let problem = match basis {
        Basis::ConnectionCap => "The sandbox has too many requests under way.",
        Basis::Shortage(_) => "The project is at its share of the server's memory for buffers.",
        _ => "The rules have just changed. Send the request again.",
    };
    RequestRefusal(StatusCode::SERVICE_UNAVAILABLE, problem.to_owned())
}

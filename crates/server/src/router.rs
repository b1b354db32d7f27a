//! Declaring routes, and putting the audit log and the check of keys around each.
//!
//! [`Routes`] holds nothing but [`ApiRoute`]s, and one of those cannot be made without a role, an audit name
//! and a rule for repeating. The router and the OpenAPI document are both made from it.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::Router;
use axum::extract::{OriginalUri, Request, State};
use axum::handler::Handler;
use axum::http::{Method, StatusCode};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use axum::routing::{MethodRouter, get};
use forkyard_wire::{Code, Role};
use utoipa::openapi::{OpenApi, PathItem, RefOr, Schema};
use utoipa_axum::router::UtoipaMethodRouter;

use crate::error::{Failure, ForwardTo};
use crate::spec::{AuditAs, Repeat, RouteSpec};
use crate::state::AppState;
use crate::{audit, auth};

/// One method at one path.
#[derive(Clone)]
pub struct ApiRoute {
    path: String,
    handler: MethodRouter<AppState>,
    spec: RouteSpec,
    needs_key: bool,
    wrong_method_role: Option<Role>,
    wrong_get_is_routine: bool,
    item: Option<PathItem>,
    schemas: Vec<(String, RefOr<Schema>)>,
}

#[derive(Clone, Default)]
pub struct Routes(Vec<ApiRoute>);

/// Takes `routes!(handler)`, for one handler with one method.
pub fn route(handler: UtoipaMethodRouter<AppState>, role: Role, audit: AuditAs, repeat: Repeat) -> ApiRoute {
    let (schemas, paths, handler) = handler;
    let mut paths = paths.paths.into_iter();
    let (path, item) = paths.next().expect("a handler has a path");
    assert!(paths.next().is_none() && methods(&item).count() == 1, "declare each method of {path} by itself");
    ApiRoute {
        item: Some(item),
        schemas,
        ..ApiRoute::new(path, handler, RouteSpec::new(role, audit, repeat))
    }
}

/// A WebSocket, which OpenAPI cannot describe. A browser sends no key with one, so the handler must check a
/// token, which only a key with `role` can get.
pub fn websocket<T: 'static>(
    path: &str,
    handler: impl Handler<T, AppState>,
    role: Role,
    audit: AuditAs,
    repeat: Repeat,
) -> ApiRoute {
    let spec = RouteSpec::new(role, audit, repeat);
    ApiRoute { needs_key: false, ..ApiRoute::new(path.to_owned(), get(handler), spec) }
}

impl ApiRoute {
    fn new(path: String, handler: MethodRouter<AppState>, spec: RouteSpec) -> Self {
        Self {
            path,
            handler,
            spec,
            needs_key: true,
            wrong_method_role: None,
            wrong_get_is_routine: false,
            item: None,
            schemas: Vec::new(),
        }
    }

    /// For a route that stops or deletes something, or by which clients find a sandbox in order to.
    pub fn may_use_reserve(mut self) -> Self {
        self.spec.may_use_reserve = true;
        self
    }

    /// The body is passed on as it arrives, and each byte may take `timeout`.
    pub fn upload(mut self, timeout: Duration) -> Self {
        self.spec.upload_timeout = Some(timeout);
        self
    }

    /// These parameters of the query name objects for the audit log.
    pub fn query_objects(mut self, parameters: &'static [&'static str]) -> Self {
        self.spec.query_objects = parameters;
        self
    }

    /// Who gets a 405, and not a 403, for a method that the path does not take. By default it is whoever may
    /// use every route at the path, but not a read key.
    pub fn wrong_method_role(self, role: Role) -> Self {
        Self { wrong_method_role: Some(role), ..self }
    }

    /// Another version of the API lists things at this path, so any key gets a 405 for trying that here.
    pub fn wrong_get_is_routine(self) -> Self {
        Self { wrong_get_is_routine: true, ..self }
    }
}

impl Routes {
    pub fn new(routes: impl IntoIterator<Item = ApiRoute>) -> Self {
        Self(routes.into_iter().collect())
    }

    pub fn merge(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self
    }

    pub fn nest(self, prefix: &str, mut other: Self) -> Self {
        other.0.iter_mut().for_each(|route| route.path.insert_str(0, prefix));
        self.merge(other)
    }

    /// Says what `{name}` stands for in the paths so far that have yet to say so.
    pub fn name_kind(mut self, kind: &'static str) -> Self {
        for route in self.0.iter_mut().filter(|route| route.path.contains("{name}")) {
            route.spec.name_kind.get_or_insert(kind);
        }
        self
    }

    pub fn document(&self) -> OpenApi {
        let mut document = OpenApi::default();
        for route in &self.0 {
            let Some(item) = route.item.clone() else { continue };
            document.paths.paths.entry(route.path.clone()).or_default().merge_operations(item);
            document.components.get_or_insert_default().schemas.extend(route.schemas.clone());
        }
        document
    }

    pub fn router(&self, state: &AppState) -> Router<AppState> {
        self.by_path().into_iter().fold(Router::new(), |router, (path, routes)| {
            let needs_key = routes.iter().any(|route| route.needs_key);
            let fallback = if needs_key {
                MethodRouter::new().fallback(wrong_method)
            } else {
                MethodRouter::new().fallback(StatusCode::METHOD_NOT_ALLOWED)
            };
            let fallback = guard(fallback, needs_key, state)
                .layer(from_fn_with_state(WrongMethod::at(&routes), attach_to_wrong_method));
            let handlers = routes.iter().map(|route| {
                guard(route.handler.clone(), route.needs_key, state)
                    .layer(from_fn_with_state(route.spec, attach))
            });
            router.route(path, handlers.fold(fallback, MethodRouter::merge))
        })
    }

    fn by_path(&self) -> BTreeMap<&str, Vec<&ApiRoute>> {
        let mut paths = BTreeMap::<_, Vec<_>>::new();
        for route in &self.0 {
            let path = route.path.as_str();
            assert!(route.spec.name_kind.is_some() || !path.contains("{name}"), "{path} needs a `name_kind`");
            paths.entry(path).or_default().push(route);
        }
        paths
    }

    /// A line for each route, with all that it declares.
    #[cfg(test)]
    pub fn table(&self) -> String {
        let line = |route: &ApiRoute| {
            let method = route.item.iter().flat_map(methods).next().unwrap_or(Method::GET);
            let RouteSpec { role, audit, repeat, name_kind, query_objects, may_use_reserve, upload_timeout } =
                route.spec;
            let options = [
                (!route.needs_key).then(|| "token".to_owned()),
                name_kind.map(|kind| format!("name={kind}")),
                (!query_objects.is_empty()).then(|| format!("query={}", query_objects.join(","))),
                may_use_reserve.then(|| "reserve".to_owned()),
                upload_timeout.map(|timeout| format!("upload={timeout:?}")),
            ];
            let options: String = options.iter().flatten().flat_map(|option| [" ", option]).collect();
            format!("{method} {} {role:?} {audit:?} {repeat:?}{options}\n", route.path)
        };
        self.by_path().into_values().flatten().map(line).collect()
    }
}

/// The methods that `item` describes.
fn methods(item: &PathItem) -> impl Iterator<Item = Method> {
    let all = [
        (Method::GET, &item.get),
        (Method::POST, &item.post),
        (Method::PUT, &item.put),
        (Method::PATCH, &item.patch),
        (Method::DELETE, &item.delete),
    ];
    all.into_iter().filter_map(|(method, operation)| operation.as_ref().map(|_| method))
}

/// The audit log's layer is the outer one, so that it sees every refusal.
fn guard(mut handler: MethodRouter<AppState>, needs_key: bool, state: &AppState) -> MethodRouter<AppState> {
    if needs_key {
        handler = handler.layer(from_fn_with_state(state.clone(), auth::authenticate));
    }
    handler.layer(from_fn_with_state(state.clone(), audit::record))
}

/// Shows the declaration to the layers within, and to the link that forwards the request.
async fn attach(State(spec): State<RouteSpec>, mut request: Request, next: Next) -> Response {
    request.extensions_mut().insert(spec);
    let mut response = next.run(request).await;
    if response.extensions().get::<ForwardTo>().is_some() {
        response.extensions_mut().insert(spec.repeat);
    }
    response
}

/// What stands for a declaration when a path does not take a request's method.
#[derive(Clone, Copy)]
struct WrongMethod {
    get: RouteSpec,
    other: RouteSpec,
}

impl WrongMethod {
    fn at(routes: &[&ApiRoute]) -> Self {
        let strictest = routes.iter().map(|route| route.spec.role).fold(Role::Run, Role::max);
        let role = routes.iter().find_map(|route| route.wrong_method_role).unwrap_or(strictest);
        let RouteSpec { name_kind, query_objects, .. } = routes[0].spec;
        let other = RouteSpec {
            name_kind,
            query_objects,
            ..RouteSpec::new(role, AuditAs::WrongMethod, Repeat::Allowed)
        };
        let get = if routes.iter().any(|route| route.wrong_get_is_routine) {
            RouteSpec { role: Role::Read, audit: AuditAs::Routine, ..other }
        } else {
            other
        };
        Self { get, other }
    }
}

async fn attach_to_wrong_method(State(specs): State<WrongMethod>, request: Request, next: Next) -> Response {
    let spec = if matches!(*request.method(), Method::GET | Method::HEAD) { specs.get } else { specs.other };
    attach(State(spec), request, next).await
}

async fn wrong_method(method: Method, OriginalUri(uri): OriginalUri) -> Failure {
    Code::MethodNotAllowed.because(format_args!("The route {} does not take {method}.", uri.path())).into()
}

//! The objects in which the API wraps what a service takes or gives.

use forkyard_model::{
    ApiError, Image, Key, ListeningPort, Node, PoolStatus, Project, Pull, RegistryLogin, Secret, Service,
    SetAsideVolume, Team, Webhook,
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The body of every reply that is not a success.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ErrorReply {
    pub error: ApiError,
}

/// The body of a request or reply that has nothing to say.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Empty {}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ImageReply {
    pub image: Image,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ImageList {
    pub images: Vec<Image>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct PullList {
    pub pulls: Vec<Pull>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct RegistryLoginReply {
    pub login: RegistryLogin,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct RegistryLoginList {
    pub logins: Vec<RegistryLogin>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct KeyReply {
    pub key: Key,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct PoolReply {
    pub pool: PoolStatus,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SetAsideList {
    pub volumes: Vec<SetAsideVolume>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SetAsideReply {
    pub volume: SetAsideVolume,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct PortList {
    pub ports: Vec<ListeningPort>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct PortReply {
    pub port: ListeningPort,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TeamReply {
    pub team: Team,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TeamList {
    pub teams: Vec<Team>,
}

#[derive(Clone, Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TeamRequest {
    pub name: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ProjectReply {
    pub project: Project,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ProjectList {
    pub projects: Vec<Project>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SecretReply {
    pub secret: Secret,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SecretList {
    pub secrets: Vec<Secret>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct WebhookReply {
    pub webhook: Webhook,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct WebhookList {
    pub webhooks: Vec<Webhook>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ServiceList {
    pub services: Vec<Service>,
}

/// Empty on a single server.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct NodeList {
    pub nodes: Vec<Node>,
}

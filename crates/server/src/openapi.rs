//! The OpenAPI document: what the routes declare, plus what is true of all of them.

use forkyard_wire::ErrorReply;
use utoipa::openapi::path::{Operation, ParameterBuilder, ParameterIn};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{Content, OpenApi, Ref, Required, ResponseBuilder};
use utoipa::{OpenApi as _, PartialSchema};

#[derive(utoipa::OpenApi)]
#[openapi(
    info(
        title = "Forkyard",
        description = "Vercel Sandbox's routes, which are also served under `/api`, and our own under `/forkyard/v1`."
    ),
    components(schemas(ErrorReply)),
    security(("key" = [])),
)]
struct BaseDocument;

pub fn complete(routes: OpenApi) -> OpenApi {
    let mut document = BaseDocument::openapi().merge_from(routes);
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("key", bearer);
    for (path, item) in &mut document.paths.paths {
        let operations = [&mut item.get, &mut item.post, &mut item.put, &mut item.patch, &mut item.delete];
        operations.into_iter().flatten().for_each(|operation| complete_operation(path, operation));
    }
    document
}

fn complete_operation(path: &str, operation: &mut Operation) {
    // One handler can serve several paths, so its name is no id.
    operation.operation_id = None;
    for name in path.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}')) {
        let parameter =
            ParameterBuilder::new().name(name).parameter_in(ParameterIn::Path).required(Required::True);
        operation
            .parameters
            .get_or_insert_default()
            .push(parameter.schema(Some(String::schema())).build().into());
    }
    let error = Content::new(Some(Ref::from_schema_name("ErrorReply")));
    let error = ResponseBuilder::new().description("An error.").content("application/json", error);
    operation.responses.responses.insert("default".to_owned(), error.into());
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    /// The document is checked in, so that a change to the API shows in review.
    #[test]
    fn the_checked_in_document_is_current() {
        let file = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/openapi.json");
        let current = super::complete(crate::routes::all().document()).to_pretty_json().unwrap() + "\n";
        if std::env::var_os("UPDATE_OPENAPI").is_some() {
            std::fs::write(&file, &current).unwrap();
        }
        let stale = std::fs::read_to_string(&file).unwrap() != current;
        assert!(
            !stale,
            "docs/openapi.json is stale: run this test with UPDATE_OPENAPI=1 and review the change"
        );
    }
}

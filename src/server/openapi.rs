//! The OpenAPI description. Its schemas come from the Rust types, and Nomad's routes from the table
//! of enriched ones.

use schemars::{SchemaGenerator, generate::SchemaSettings};
use serde_json::{Map, Value, json};

use crate::{
    field::{
        Enriched, TABLE,
        resolve::ResolvedVolume,
        splice::{FIELD_NAME, Framing, Node},
    },
    nomad::Kind,
    volumes::{self, Status, VolumeMap},
};

const ABOUT: &str = "A reverse proxy for HashiCorp Nomad's HTTP API. Its own routes are under `/_enrich/`. Everything \
    else goes to Nomad; of that, only the routes whose allocations gain `ResolvedVolumes` are listed, and only with \
    the members that lead to it.\n\n\
    Later releases may add members, warning codes and problem codes, so ignore those that you don't know.\n\n\
    The proxy's own errors are plain text that starts with `nomad-enrich: `.";

pub fn document() -> Value {
    let mut settings = SchemaSettings::draft2020_12().for_serialize();
    settings.definitions_path = "/components/schemas".into();
    let mut types = settings.into_generator();

    let mut paths = Map::new();
    paths.extend(volume_map(&mut types));
    paths.extend(open_routes());
    paths.extend(
        TABLE
            .iter()
            .map(|route| (route.template(), enriched_route(route))),
    );

    let allocation = allocation(&mut types);
    let mut schemas = types.take_definitions(true);
    schemas.insert("Allocation".into(), allocation);
    json!({
        "openapi": "3.1.0",
        "info": { "title": env!("CARGO_PKG_NAME"), "version": env!("CARGO_PKG_VERSION"), "description": ABOUT },
        "paths": paths,
        // The empty entry is a caller without a token, whom Nomad's anonymous policy judges.
        "security": [{ "token": [] }, { "bearer": [] }, {}],
        "components": {
            "schemas": schemas,
            "securitySchemes": {
                "token": { "type": "apiKey", "in": "header", "name": "X-Nomad-Token" },
                "bearer": { "type": "http", "scheme": "bearer" },
            },
        },
    })
}

fn text(description: &str) -> Value {
    json!({ "description": description, "content": { "text/plain": { "schema": { "type": "string" } } } })
}

fn query(name: &str, description: &str, schema: Value) -> Value {
    json!({ "name": name, "in": "query", "description": description, "schema": schema })
}

/// Each form has its own route, because a generated client expects one type of answer.
fn volume_map(types: &mut SchemaGenerator) -> [(String, Value); 2] {
    let mut parameters = Vec::new();
    for (name, description) in volumes::parameters() {
        let schema = match name {
            "exact" | "plan" | "pretty" => json!({ "type": "boolean" }),
            "type" => types.subschema_for::<Kind>().into(),
            "status" => json!({ "type": "array", "items": types.subschema_for::<Status>() }),
            "format" => continue,
            _ => json!({ "type": "string" }),
        };
        parameters.push(query(name, description, schema));
    }
    let metrics = json!({
        "operationId": "getVolumeMetrics",
        "summary": "The volume map in Prometheus's text format",
        "parameters": parameters,
        "responses": { "200": text("The metrics."), "default": text("An error, as for the map.") },
    });
    parameters.push(json!({
        "name": "If-None-Match",
        "in": "header",
        "description": "For polling. Send any value at first, and then the latest `ETag`.",
        "schema": { "type": "string" },
    }));
    let tag = json!({ "description": "Only if the request had `If-None-Match`.", "schema": { "type": "string" } });
    let map = json!({
        "operationId": "getVolumeMap",
        "summary": "The volume map, as the caller's credentials may see it",
        "parameters": parameters,
        "responses": {
            "200": {
                "description": "The map. A filter that names nothing in the cluster gives the warning `no-match`.",
                "headers": { "ETag": tag },
                "content": { "application/json": { "schema": types.subschema_for::<VolumeMap>() } },
            },
            "304": { "description": "The map is the same.", "headers": { "ETag": tag } },
            "400": text("A parameter is unknown, has a bad value, or doesn't go with another."),
            "403": text("The token may read nothing, or a gateway in front of Nomad refused."),
            "404": text("The namespace doesn't exist. A token with node read may get a 200 with warnings instead."),
            "502": text("Nomad is unreachable, or one of its lists failed."),
            "503": text("Too many maps are asked for at once, and `Retry-After` says when to come back. Without \
                         that header, the lists are too large for the proxy's memory limit."),
        },
    });
    [
        ("/_enrich/v1/volumes".into(), json!({ "get": map })),
        (
            "/_enrich/v1/volumes/metrics".into(),
            json!({ "get": metrics }),
        ),
    ]
}

/// The routes that need no token.
fn open_routes() -> [(String, Value); 4] {
    let route = |path: &str, id: &str, summary: &str, responses: Value| {
        let operation = json!({ "operationId": id, "summary": summary, "security": [], "responses": responses });
        (path.to_owned(), json!({ "get": operation }))
    };
    let success = |content_type: &str, json_type: &str| {
        let content = json!({ content_type: { "schema": { "type": json_type } } });
        json!({ "200": { "description": "The answer.", "content": content } })
    };
    let readiness =
        json!({ "200": text("It does."), "503": text("It doesn't, and the text says why.") });
    [
        route(
            "/_enrich/health",
            "getHealth",
            "Whether the process serves",
            success("text/plain", "string"),
        ),
        route(
            "/_enrich/ready",
            "getReadiness",
            "Whether a request reaches Nomad's leader",
            readiness,
        ),
        route(
            "/_enrich/metrics",
            "getMetrics",
            "The proxy's metrics",
            success("application/openmetrics-text", "string"),
        ),
        route(
            "/_enrich/v1/openapi.json",
            "getSchema",
            "This description",
            success("application/json", "object"),
        ),
    ]
}

fn enriched_route(route: &Enriched) -> Value {
    let description = match route.framing {
        Framing::Document => "Nomad's answer, with the field.",
        Framing::Lines => "Nomad's stream, with the field. The schema is that of each line.",
    };
    let mut operation = json!({
        "summary": "Nomad's own route, with all its parameters",
        "responses": {
            "200": { "description": description, "content": { "application/json": { "schema": shape(route.root) } } },
            "429": text("The connections for streams are taken, or this caller has its share."),
            "502": text("Nomad is unreachable, failed a TLS check, or broke off before its answer."),
            "503": text("The request queued for 30 seconds, or the proxy has no memory for it."),
            "508": text("The upstream is the proxy itself."),
            "default": { "description": "Nomad's own answer, unchanged." },
        },
    });
    let string = || json!({ "type": "string" });
    let mut parameters = vec![
        query("namespace", "The default is `default`.", string()),
        query("region", "The default is the agent's own.", string()),
    ];
    let path = route.template();
    if path.contains("{id}") {
        parameters
            .push(json!({ "name": "id", "in": "path", "required": true, "schema": string() }));
    }
    operation["parameters"] = parameters.into();
    let mut methods = &["get"][..];
    if route.is_write {
        operation["requestBody"] =
            json!({ "content": { "application/json": { "schema": { "type": "object" } } } });
        methods = &["post", "put"];
    }
    let words = path.split('/').skip(2).filter(|word| *word != "{id}");
    let name: String = words
        .map(|word| word[..1].to_uppercase() + &word[1..])
        .collect();
    let named = |method: &&str| {
        operation["operationId"] = format!("{method}{name}").into();
        (method.to_string(), operation.clone())
    };
    methods.iter().map(named).collect()
}

/// The way from a document's root to its allocations. Go writes null for an absent object or an
/// empty list.
fn shape(node: &Node) -> Value {
    match node {
        Node::Target(_) => json!({ "$ref": "#/components/schemas/Allocation" }),
        Node::Array(element) => json!({ "type": ["array", "null"], "items": shape(element) }),
        Node::Object(members) => {
            let properties: Value = members
                .iter()
                .map(|(name, node)| (*name, shape(node)))
                .collect();
            json!({ "type": ["object", "null"], "properties": properties })
        }
        Node::Record(..) | Node::Capture(_) | Node::Added => json!({}),
    }
}

fn allocation(types: &mut SchemaGenerator) -> Value {
    json!({
        "description": "One of Nomad's allocations, whole or as a stub. All its other members are Nomad's.",
        "type": "object",
        "required": ["ID", "Name", FIELD_NAME],
        "additionalProperties": true,
        "properties": {
            "ID": { "type": "string" },
            "Name": { "type": "string" },
            "Namespace": { "type": "string" },
            "JobID": { "type": "string" },
            "NodeID": { "type": "string" },
            FIELD_NAME: {
                "description": "Keyed like the task group's `Volumes`. Empty if the group has none. Null if they are \
                                unknown: the token may not read the job, the allocation is gone, or a lookup failed.",
                "type": ["object", "null"],
                "additionalProperties": types.subschema_for::<ResolvedVolume>(),
            },
        },
    })
}

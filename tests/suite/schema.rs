//! The OpenAPI description. `routes` and every `Scene` check their real answers with [`Schema`].

use std::process::Command;

use boon::{Compiler, SchemaIndex, Schemas};
use lab::{Mock, Proxy, synthetic::Synthetic};
use serde_json::{Value, json};

use crate::{assert_holds, finish, items, proxy, text};

const DOCUMENT: &str = "/_enrich/v1/openapi.json";
pub const MAP: &str = "/_enrich/v1/volumes";

/// The schema of each route's 200. Unlike the published one, it refuses members and codes that it
/// doesn't know.
pub struct Schema {
    schemas: Schemas,
    routes: Vec<(String, SchemaIndex)>,
}

impl Schema {
    pub async fn of(proxy: &Proxy) -> Self {
        let mut document = proxy.get(DOCUMENT, "").await.json();
        for schema in document["components"]["schemas"]
            .as_object_mut()
            .unwrap()
            .values_mut()
        {
            let schema = schema.as_object_mut().unwrap();
            if let Some(codes) = schema.remove("examples") {
                schema.insert("enum".into(), codes);
            }
            schema.entry("additionalProperties").or_insert(json!(false));
        }
        let mut compiler = Compiler::new();
        compiler.enable_format_assertions();
        compiler
            .add_resource("urn:openapi", document.clone())
            .unwrap();
        let mut schemas = Schemas::new();
        let mut routes = Vec::new();
        for (path, methods) in document["paths"].as_object().unwrap() {
            let (method, operation) = methods.as_object().unwrap().iter().next().unwrap();
            if operation["responses"]["200"]["content"]
                .get("application/json")
                .is_some()
            {
                let key = lab::escape(&path.replace('/', "~1"));
                let place = format!(
                    "urn:openapi#/paths/{key}/{method}/responses/200/content/application~1json/schema"
                );
                routes.push((
                    path.clone(),
                    compiler.compile(&place, &mut schemas).unwrap(),
                ));
            }
        }
        Self { schemas, routes }
    }

    fn check(&self, path: &str, answer: &Value) -> Result<(), String> {
        let matches = |template: &str| match template.split_once("{id}") {
            Some((before, after)) => path
                .strip_prefix(before)
                .is_some_and(|rest| rest.ends_with(after)),
            None => path == template,
        };
        let candidates = self.routes.iter().filter(|(template, _)| matches(template));
        let (_, index) = candidates
            .max_by_key(|(template, _)| template.len())
            .ok_or("no such route")?;
        self.schemas
            .validate(answer, *index)
            .map_err(|error| format!("{error:#}"))
    }

    #[track_caller]
    pub fn assert_fits(&self, path: &str, answer: &Value) {
        if let Err(error) = self.check(path, answer) {
            panic!("{path}: {error}\n{answer}");
        }
    }
}

async fn small_cluster() -> (Mock, Proxy) {
    let nomad = Mock::start(async |request| {
        Synthetic {
            jobs: 1,
            allocations: 1,
        }
        .answer(&request)
    })
    .await;
    let proxy = proxy(&nomad.url).await;
    (nomad, proxy)
}

#[tokio::test]
async fn a_changed_answer_does_not_fit() {
    let (_nomad, proxy) = small_cluster().await;
    let schema = Schema::of(&proxy).await;
    for (path, pointer, value, fits) in [
        ("/v1/allocations", "/0/ResolvedVolumes", json!(null), true),
        (
            "/v1/allocations",
            "/0/ResolvedVolumes/data/UIPath",
            json!(null),
            true,
        ),
        (
            "/v1/allocations",
            "/0/ResolvedVolumes/data/VolumeName",
            json!(null),
            false,
        ),
        (
            "/v1/allocations",
            "/0",
            json!({ "ID": "without the field" }),
            false,
        ),
        (MAP, "/Volumes/0/Status", json!("lost"), false),
        (MAP, "/Volumes/0/CreatedAt", json!("yesterday"), false),
        (
            MAP,
            "/Volumes/0/Problems",
            json!([{ "Code": "held", "Message": "", "Group": null }]),
            true,
        ),
        (
            MAP,
            "/Volumes/0/Problems",
            json!([{ "Code": "new", "Message": "", "Group": null }]),
            false,
        ),
        (
            MAP,
            "/Volumes/0/Problems",
            json!([{ "Code": "held", "Message": "", "Group": null, "New": 1 }]),
            false,
        ),
        (
            MAP,
            "/Volumes/0/Problems",
            json!([{ "Code": "held", "Message": "" }]),
            false,
        ),
    ] {
        let mut answer = proxy.get(path, "").await.json();
        schema.assert_fits(path, &answer);
        *answer.pointer_mut(pointer).unwrap() = value;
        assert_eq!(schema.check(path, &answer).is_ok(), fits, "{answer}");
    }
}

#[tokio::test]
async fn it_needs_no_token_leaves_room_to_grow_and_lists_what_is_served() {
    let (nomad, proxy) = small_cluster().await;
    let document = proxy.get(DOCUMENT, "").await.json();
    assert!(nomad.take_seen().is_empty());
    assert_holds(
        text(&document["info"]["description"]),
        &["may add members, warning codes and problem codes"],
    );
    assert!(
        !document
            .to_string()
            .contains(r#""additionalProperties":false"#)
    );
    for name in ["ProblemCode", "WarningCode"] {
        assert!(
            document["components"]["schemas"][name]
                .get("enum")
                .is_none()
        );
    }

    for code in items(&document["components"]["schemas"]["ProblemCode"]["examples"]) {
        assert_holds(
            include_str!("../../docs/volumes-reference.md"),
            &[&format!("`{}`", text(code))],
        );
        let phrases = include_str!("../../src/ui/map/list.js").replace('"', "");
        assert_holds(&phrases, &[&format!("  {}: ", text(code))]);
    }

    let own_routes = document["paths"]
        .as_object()
        .unwrap()
        .iter()
        .filter(|(path, _)| path.starts_with("/_enrich/"));
    for (path, methods) in own_routes {
        let reply = proxy.get(path, "").await;
        let content_type = reply
            .header("content-type")
            .unwrap()
            .split(';')
            .next()
            .unwrap();
        let response = &methods["get"]["responses"][reply.status.to_string()];
        assert!(
            response["content"].get(content_type).is_some(),
            "{path}: {} {content_type}",
            reply.status
        );
    }
    let parameters = items(&document["paths"][MAP]["get"]["parameters"]);
    for parameter in parameters
        .iter()
        .filter(|parameter| parameter["in"] == "query")
    {
        let reply = proxy
            .get(&format!("{MAP}?{}=", text(&parameter["name"])), "")
            .await;
        assert_eq!(reply.status, 200, "{}", reply.text());
    }
}

#[tokio::test]
async fn the_pages_types_are_those_of_the_schema() {
    let proxy = proxy("http://127.0.0.1:1").await;
    let mut node = Command::new("node");
    node.args([
        "tests/browser/api-types.js",
        &format!("{}{DOCUMENT}", proxy.url),
    ]);
    let (status, types, errors) = finish(node).await;
    assert_eq!(status, 0, "{errors}");
    let file = "src/ui/api.d.ts";
    if std::env::var_os("UPDATE").is_some() {
        std::fs::write(file, &types).unwrap();
    }
    assert!(
        types == std::fs::read_to_string(file).unwrap(),
        "{file} is outdated; its first line says what to run"
    );
}

#[tokio::test]
async fn a_repeated_status_is_a_list_and_pretty_indents() {
    let (_nomad, proxy) = small_cluster().await;
    let both = proxy
        .get(&format!("{MAP}?status=unused&status=in-use&pretty"), "")
        .await;
    assert_eq!(both.json()["Volumes"][0]["Status"], "in-use");
    assert!(both.text().starts_with("{\n  \"Volumes\""));
    assert_eq!(
        proxy.get(&format!("{MAP}?job=a&job=b"), "").await.status,
        400
    );
}

#[tokio::test]
async fn generated_clients_read_the_map_and_the_field_in_another_namespace() {
    let cluster = lab::Cluster::start().await;
    let volumes = json!({ "data": lab::jobs::per_alloc("host", "data") });
    cluster
        .run(&lab::jobs::job("prod", "web", 1, volumes))
        .await;
    let proxy = proxy(&cluster.url).await;
    let mut script = Command::new("tests/clients/run");
    script.args([&proxy.url, &cluster.token]);
    let (status, output, errors) = finish(script).await;
    assert_eq!(status, 0, "{output}{errors}");
    let expected = "data[0] in-use\nweb.app[0] data[0]\nnomad_enrich_volumes\n";
    assert_eq!(output, expected.repeat(2));
}

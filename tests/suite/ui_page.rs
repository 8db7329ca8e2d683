//! The script tag in Nomad's page, and the proxy's own files.

use lab::{Cluster, Reply};

use crate::{assert_holds, proxy, proxy_with};

const TAG: &str = r#"<script src="/_enrich/ui.js" defer></script>"#;

async fn ask(method: &str, url: &str, header: (&str, &str)) -> Reply {
    lab::send(
        lab::client()
            .request(method.parse().unwrap(), url)
            .header(header.0, header.1),
    )
    .await
}

#[tokio::test]
async fn the_page_gains_one_tag_and_nothing_else() {
    let cluster = Cluster::start().await;
    let proxy = proxy(&cluster.url).await;
    let untouched = proxy_with(&cluster.url, &["--no-ui-links"]).await;
    let original = lab::get(format!("{}/ui/", cluster.url), "").await;
    let expected = original.text().replace("</head>", &format!("{TAG}</head>"));
    assert_eq!(untouched.get("/ui/", "").await.body, original.body);

    for url in
        ["/ui/", "/ui/jobs/app.js@default?region=eu"].map(|path| format!("{}{path}", proxy.url))
    {
        for header in [
            ("accept-encoding", "gzip"),
            ("accept-encoding", "deflate"),
            ("range", "bytes=0-9"),
        ] {
            let get = ask("GET", &url, header).await;
            let head = ask("HEAD", &url, header).await;
            assert_eq!((get.status, get.text()), (200, expected.clone()));
            assert_eq!(get.header("content-encoding"), None);
            assert_eq!(
                get.header("content-security-policy"),
                original.header("content-security-policy")
            );
            for name in ["content-length", "content-encoding", "last-modified"] {
                assert_eq!(
                    head.header(name),
                    get.header(name),
                    "{name} with {header:?}"
                );
            }
        }
        let unchanged = ask(
            "GET",
            &url,
            (
                "if-modified-since",
                original.header("last-modified").unwrap(),
            ),
        )
        .await;
        assert_eq!((unchanged.status, unchanged.body.len()), (304, 0));
    }
    let own_tag = proxy
        .get("/ui/", "")
        .await
        .header("etag")
        .unwrap()
        .to_owned();
    let revisit = async |url: &str, tag: &str| {
        let browser = lab::client()
            .get(format!("{url}/ui/"))
            .header("accept", "text/html,*/*");
        let browser = browser.header(
            "if-modified-since",
            original.header("last-modified").unwrap(),
        );
        lab::send(if tag.is_empty() {
            browser
        } else {
            browser.header("if-none-match", tag)
        })
        .await
        .status
    };
    assert_eq!(revisit(&proxy.url, &own_tag).await, 304);
    assert_eq!(
        revisit(&proxy.url, "").await,
        200,
        "it has cached the page without the script"
    );
    assert_eq!(
        revisit(&untouched.url, &own_tag).await,
        200,
        "it has cached the page with the script"
    );

    let asset = expected
        .split('"')
        .find(|part| part.starts_with("/ui/assets/"))
        .unwrap();
    let part = ask(
        "GET",
        &format!("{}{asset}", proxy.url),
        ("range", "bytes=0-9"),
    )
    .await;
    assert_eq!((part.status, part.body.len()), (206, 10));
}

#[tokio::test]
async fn own_files_need_no_nomad_and_have_a_strict_policy() {
    let proxy = proxy("127.0.0.1:1").await;
    assert_eq!(
        proxy.get("/_enrich", "").await.header("location"),
        Some("/_enrich/")
    );
    for (path, kind) in [
        ("/_enrich/", "text/html"),
        ("/_enrich/ui.js", "text/javascript"),
    ] {
        let file = proxy.get(path, "").await;
        assert_holds(file.header("content-type").unwrap(), &[kind]);
        assert_holds(
            file.header("content-security-policy").unwrap(),
            &["default-src 'none'; script-src 'self';"],
        );
        assert_eq!(
            ask(
                "GET",
                &format!("{}{path}", proxy.url),
                ("if-none-match", file.header("etag").unwrap())
            )
            .await
            .status,
            304
        );
    }
    let refused = ask("POST", &format!("{}/_enrich/health", proxy.url), ("a", "b")).await;
    assert!(refused.status == 405 && refused.text().starts_with("nomad-enrich: "));
}

#[tokio::test]
async fn our_own_answers_to_head_have_a_length_and_no_body() {
    let proxy = proxy("127.0.0.1:1").await;
    for protocol in lab::PROTOCOLS {
        for (path, status) in [
            ("/_enrich/health", 200),
            ("/_enrich/x", 404),
            ("/v1/jobs", 502),
        ] {
            let length = proxy.get(path, "").await.body.len().to_string();
            let head = lab::send(protocol.client().head(format!("{}{path}", proxy.url))).await;
            assert_eq!(
                (head.status, head.header("content-length")),
                (status, Some(&*length))
            );
            assert!(head.body.is_empty(), "{path}");
        }
    }
}

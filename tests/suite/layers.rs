//! The floor plan of `src`, as `docs/architecture.md` draws it.

use std::{
    fs,
    path::{Path, PathBuf},
};

/// Each may import only those after it.
const ROOMS: [&str; 11] = [
    "cli", "server", "proxy", "volumes", "ui", "field", "nomad", "upstream", "wire", "limit",
    "base",
];
/// The map's stages, from the last to the first. The same rule holds.
const STAGES: [&str; 6] = ["publish", "advise", "explain", "choose", "join", "read"];
/// These know nothing of the runtime.
const PURE: [&str; 9] = [
    "field/splice",
    "field/allocation.rs",
    "field/resolve.rs",
    "field/routes.rs",
    "wire/route",
    "limit/ledger.rs",
    "volumes/join",
    "volumes/explain/problems",
    "volumes/publish",
];

fn entries(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect()
}

/// The code at or below a path, file by file, without comments and tests.
fn code(path: &Path) -> Vec<(PathBuf, String)> {
    if path.is_dir() {
        return entries(path).iter().flat_map(|entry| code(entry)).collect();
    }
    let text = fs::read_to_string(path).unwrap();
    let text = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let lines = text
        .lines()
        .filter(|line| !line.trim_start().starts_with("//"));
    let is_code = path.extension().is_some_and(|end| end == "rs") && !path.ends_with("tests.rs");
    Vec::from_iter(is_code.then(|| (path.into(), lines.collect())))
}

/// Whether a path that starts in this crate has the folder's name as one of its first parts.
fn imports(code: &str, folder: &str, parent: &str) -> bool {
    let mut statements = code.split(';').filter_map(|statement| {
        statement
            .split_once("crate::")
            .or(statement.split_once("super::"))
    });
    statements.any(|(_, paths)| {
        let paths = format!(",{}", paths.split_whitespace().collect::<String>());
        let starts = [",".into(), "{".into(), format!("{parent}::")];
        starts.iter().any(|start: &String| {
            ["::", ",", "}"]
                .iter()
                .any(|end| (paths.clone() + ",").contains(&format!("{start}{folder}{end}")))
        })
    })
}

fn assert_imports_point_down(parent: &str, folders: &[&str], most_loose_files: usize) {
    let (known, loose): (Vec<_>, Vec<_>) = entries(Path::new(parent))
        .into_iter()
        .partition(|entry| entry.is_dir());
    assert!(loose.len() <= most_loose_files, "{loose:?}");
    for folder in known {
        let position = folders.iter().position(|name| folder.ends_with(name));
        let position = position.unwrap_or_else(|| panic!("{folder:?} is not in the floor plan"));
        for (file, code) in code(&folder) {
            for above in &folders[..position] {
                let parent = parent.rsplit('/').next().unwrap().replace("src", "crate");
                assert!(!imports(&code, above, &parent), "{file:?} imports {above}");
            }
        }
    }
}

#[test]
fn imports_point_down() {
    assert!(imports(
        "use crate::{base::text, cli::{a, b}};",
        "cli",
        "crate"
    ));
    assert!(imports("let x = crate::cli::run();", "cli", "crate"));
    assert_imports_point_down("src", &ROOMS, 6);
    assert_imports_point_down("src/volumes", &STAGES, 8);
}

#[test]
fn the_pure_core_has_no_runtime() {
    for (file, code) in PURE
        .iter()
        .flat_map(|path| code(&Path::new("src").join(path)))
    {
        assert!(
            !code.contains("tokio") && !code.contains("async "),
            "{file:?}"
        );
    }
}

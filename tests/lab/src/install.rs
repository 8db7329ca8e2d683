//! Finds a `nomad`, or installs conda-forge's build into a cache folder.

use std::{
    env,
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

/// The version that tests use unless they ask for another.
pub const CURRENT: &str = "1.11.3";

pub fn on_path(program: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?)
        .map(|directory| directory.join(program))
        .find(|path| path.is_file())
}

pub fn version_of(nomad: &Path) -> Option<Vec<u32>> {
    let output = Command::new(nomad)
        .arg("version")
        .env("CHECKPOINT_DISABLE", "1")
        .output()
        .ok()?;
    let text = String::from_utf8(output.stdout).ok()?;
    Some(numbers(text.split_whitespace().nth(1)?.strip_prefix('v')?))
}

fn numbers(version: &str) -> Vec<u32> {
    version
        .split(['.', '-', '+'])
        .take(3)
        .filter_map(|number| number.parse().ok())
        .collect()
}

/// The `nomad` on PATH if it has per_alloc host volumes, or else the current one.
pub fn any_nomad() -> PathBuf {
    on_path("nomad")
        .filter(|path| version_of(path) >= Some(vec![1, 5]))
        .unwrap_or_else(|| nomad(CURRENT))
}

pub fn nomad(version: &str) -> PathBuf {
    assert!(
        env::var_os("LAB_WITHOUT_NOMAD").is_none(),
        "this test needs Nomad, so it cannot be a quick one"
    );
    if let Some(path) = on_path("nomad").filter(|path| version_of(path) == Some(numbers(version))) {
        return path;
    }
    let home = || Path::new(&env::var_os("HOME").expect("HOME is not set")).join(".cache");
    let cache = env::var_os("XDG_CACHE_HOME")
        .filter(|path| !path.is_empty())
        .map_or_else(home, PathBuf::from)
        .join("nomad-enrich");
    let prefix = cache.join(format!("nomad-{version}"));
    let binary = prefix.join("bin/nomad");

    fs::create_dir_all(&cache).unwrap();
    let lock = File::create(cache.join(format!("nomad-{version}.lock"))).unwrap();
    lock.lock().unwrap();
    if !binary.is_file() {
        let advice = format!(
            "put Nomad {version} on PATH, or install micromamba so that conda-forge's build can be fetched"
        );
        let installer = ["micromamba", "mamba", "conda"]
            .into_iter()
            .find_map(on_path);
        let installer = installer.unwrap_or_else(|| panic!("no suitable Nomad: {advice}"));
        eprintln!("Installing Nomad {version} into {}", prefix.display());
        let _ = fs::remove_dir_all(&prefix);
        let status = Command::new(installer)
            .args([
                "create",
                "-y",
                "-q",
                "--override-channels",
                "-c",
                "conda-forge",
                &format!("nomad={version}"),
                "-p",
            ])
            .arg(&prefix)
            .stdout(Stdio::null())
            .status();
        assert!(
            status.is_ok_and(|status| status.success()),
            "installing Nomad failed: {advice}"
        );
    }
    binary
}

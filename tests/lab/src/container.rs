//! The image, run by podman from a store of its own.

use std::{
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use serde_json::Value;
use tempfile::TempDir;

use crate::{eventually, free_port, janitor::Chore};

pub struct Image {
    store: Arc<TempDir>,
    name: String,
}

pub struct Container {
    pub url: String,
    store: Arc<TempDir>,
    id: String,
    _clean_up: Chore,
}

/// podman's socket, which stands in for Docker's.
pub struct Engine {
    /// What makes an agent's docker driver use it.
    pub agent_hcl: &'static str,
    _clean_up: Chore,
}

fn command(store: &TempDir) -> Command {
    let mut command = Command::new("podman");
    // A container that runs out of memory leaves a file named `oom` in this folder.
    command.current_dir(store.path());
    for flag in ["root", "runroot", "tmpdir"] {
        command.arg(format!("--{flag}={}/{flag}", store.path().display()));
    }
    // These need neither systemd nor a kernel module. crun refuses hybrid cgroups.
    command.args([
        "--storage-driver=vfs",
        "--runtime=runc",
        "--cgroup-manager=cgroupfs",
        "--events-backend=file",
    ]);
    command
}

/// Returns the exit status, and all that it printed.
fn podman(store: &TempDir, arguments: &[&str]) -> (i32, String) {
    let output = command(store)
        .args(arguments)
        .output()
        .expect("scripts/test installs podman");
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
        .trim()
        .to_owned();
    (output.status.code().unwrap(), printed)
}

fn succeed(store: &TempDir, arguments: &[&str]) -> String {
    let (status, printed) = podman(store, &[&["--log-level=error"], arguments].concat());
    assert_eq!(status, 0, "podman {arguments:?}: {printed}");
    printed
}

/// The file with this ending among those that `scripts/package` wrote.
pub fn release_file(ending: &str) -> PathBuf {
    let folder = std::env::var_os("NOMAD_ENRICH_DIST")
        .expect("run this through scripts/test or scripts/bench");
    let mut files = Path::new(&folder)
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path());
    files
        .find(|file| file.to_string_lossy().ends_with(ending))
        .unwrap_or_else(|| panic!("no {ending} in {folder:?}"))
}

impl Image {
    pub fn load() -> Self {
        let store = Arc::new(TempDir::new().unwrap());
        succeed(
            &store,
            &[
                "load",
                "--quiet",
                "--input",
                release_file(".image.tar").to_str().unwrap(),
            ],
        );
        let name = succeed(&store, &["images", "--format", "{{.Repository}}:{{.Tag}}"]);
        Self { store, name }
    }

    /// Serves the image under each of these tags of `nomad-enrich`. Nothing can be pulled.
    pub async fn engine(&self, tags: &[&str]) -> Engine {
        for tag in tags {
            succeed(
                &self.store,
                &[
                    "tag",
                    &self.name,
                    &format!("docker.io/library/nomad-enrich:{tag}"),
                ],
            );
        }
        let file = |name: &str, text: &str| {
            let path = self.store.path().join(name);
            std::fs::write(&path, text).unwrap();
            path
        };
        let settings = "[containers]\ndefault_ulimits = ['nofile=4096:4096', 'nproc=1024:1024']\n\
                        [engine]\nruntime = 'runc'\ncgroup_manager = 'cgroupfs'\nevents_logger = 'file'\n";
        let blocked = ["docker.io", "registry.k8s.io"]
            .map(|name| format!("[[registry]]\nlocation = '{name}'\nblocked = true\n"));
        let socket = self.store.path().join("api.sock");
        let endpoint = format!("unix://{}", socket.display());
        let mut service = command(&self.store)
            .env("CONTAINERS_CONF", file("containers.conf", settings))
            .env(
                "CONTAINERS_REGISTRIES_CONF",
                file("registries.conf", &blocked.concat()),
            )
            .args(["system", "service", "--time=0", &endpoint])
            .stderr(std::process::Stdio::null())
            .spawn()
            .unwrap();
        let store = self.store.clone();
        let clean_up = Chore::new(move || {
            podman(&store, &["rm", "--all", "--force", "--time=0"]);
            _ = service.kill().and_then(|()| service.wait());
        });
        eventually("podman's socket", async || socket.exists().then_some(())).await;
        let agent_hcl = format!(
            r#"client {{ options = {{ "driver.allowlist" = "docker,raw_exec,mock_driver" }} }}
            plugin "docker" {{
              config {{
                endpoint = "{endpoint}"
                gc {{ image = false }}
              }}
            }}"#
        );
        Engine {
            agent_hcl: agent_hcl.leak(),
            _clean_up: clean_up,
        }
    }

    /// Runs it read-only, and waits until it listens. `options` are podman's.
    pub async fn run(&self, options: &[&str]) -> Container {
        let address = format!("127.0.0.1:{}", free_port());
        let listen = format!("--env=NOMAD_ENRICH_LISTEN={address}");
        // The health check's timer needs systemd, and podman's default limits can exceed the
        // machine's.
        let fixed = "run --detach --pull=never --network=host --read-only --no-healthcheck --http-proxy=false \
                     --cap-drop=all --ulimit=nofile=4096:4096 --ulimit=nproc=1024:1024";
        let mut arguments: Vec<&str> = fixed.split_whitespace().collect();
        arguments.extend(options);
        arguments.extend([listen.as_str(), &self.name]);
        let id = succeed(&self.store, &arguments);
        let clean_up = Chore::new({
            let store = self.store.clone();
            let id = id.clone();
            move || drop(podman(&store, &["rm", "--force", "--time=0", &id]))
        });
        let container = Container {
            url: format!("http://{address}"),
            store: self.store.clone(),
            id,
            _clean_up: clean_up,
        };
        eventually("the container", async || {
            assert_eq!(container.state()["Running"], true, "{}", container.log());
            std::net::TcpStream::connect(&address).ok()
        })
        .await;
        container
    }

    /// The command of its `HEALTHCHECK`.
    pub fn health_check(&self) -> Vec<String> {
        let test = succeed(
            &self.store,
            &[
                "image",
                "inspect",
                "--format",
                "{{json .HealthCheck.Test}}",
                &self.name,
            ],
        );
        let words: Vec<String> = serde_json::from_str(&test).unwrap();
        assert_eq!(words[0], "CMD");
        words[1..].to_vec()
    }
}

impl Container {
    /// Has `Running`, `Pid`, `ExitCode` and `OOMKilled`.
    pub fn state(&self) -> Value {
        serde_json::from_str(&succeed(
            &self.store,
            &["inspect", "--format", "{{json .State}}", &self.id],
        ))
        .unwrap()
    }

    pub fn log(&self) -> String {
        podman(&self.store, &["logs", &self.id]).1
    }

    /// Returns the command's exit status.
    pub fn exec(&self, command: &[String]) -> i32 {
        let mut arguments = vec!["exec", &self.id];
        arguments.extend(command.iter().map(String::as_str));
        podman(&self.store, &arguments).0
    }

    pub fn terminate(&self) {
        succeed(&self.store, &["kill", "--signal=TERM", &self.id]);
    }

    pub async fn exit_code(&self) -> i64 {
        let ended = eventually("the container's end", async || {
            Some(self.state()).filter(|state| state["Running"] == false)
        });
        ended.await["ExitCode"].as_i64().unwrap()
    }
}

//! One Nomad process.
//!
//! Never use `-dev` or the defaults instead: they probe cloud metadata addresses, Consul, Vault,
//! Docker and an update server.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use rustix::process::Signal;

use crate::{cluster::Options, free_port, janitor::Chore, jobs::sleep_binary, reaper};

#[derive(Clone, Copy)]
pub struct Ports {
    pub http: u16,
    pub rpc: u16,
    pub serf: u16,
}

#[derive(Clone, Copy)]
pub enum Role {
    /// A whole cluster in one process.
    Both,
    /// One of so many servers, and the one to join.
    Server(usize, Option<Ports>),
    /// A client of this server.
    Client(Ports),
}

pub struct Agent {
    pub url: String,
    pub ports: Ports,
    pub directory: PathBuf,
    pub nomad: PathBuf,
    process: Child,
    clean_up: Option<Chore>,
}

impl Agent {
    pub(crate) fn start(name: &str, role: Role, options: &Options) -> Self {
        let nomad = options
            .nomad
            .clone()
            .unwrap_or_else(|| crate::nomad(crate::CURRENT));
        // Not under TMPDIR, which may be too long for the unix sockets inside.
        let directory = tempfile::Builder::new()
            .prefix("lab")
            .tempdir_in("/tmp")
            .unwrap()
            .keep();
        let owned = directory.clone();
        let clean_up = Some(Chore::new(move || reaper::remove_all(&owned)));
        fs::set_permissions(&directory, fs::Permissions::from_mode(0o755)).unwrap();
        let ports = Ports {
            http: free_port(),
            rpc: free_port(),
            serf: free_port(),
        };
        configure(&directory, name, role, ports, options);
        let url = format!(
            "{}://127.0.0.1:{}",
            if options.tls.is_some() {
                "https"
            } else {
                "http"
            },
            ports.http
        );
        Self {
            url,
            ports,
            process: launch(&nomad, &directory),
            directory,
            nomad,
            clean_up,
        }
    }

    /// Ends the agent alone, as a crash would. Its state and its tasks survive.
    pub fn kill(&mut self) {
        reaper::signal(self.process.id(), Signal::KILL);
        self.process.wait().unwrap();
    }

    /// Ends the agent and its tasks, as a power cut would.
    pub fn power_off(&mut self) {
        reaper::kill_family(&self.directory);
        self.process.wait().unwrap();
    }

    /// Starts it again, on the same ports.
    pub fn revive(&mut self) {
        self.process = launch(&self.nomad, &self.directory);
    }

    /// It still accepts connections, and answers nothing.
    pub fn freeze(&self) {
        reaper::signal(self.process.id(), Signal::STOP);
    }

    pub fn thaw(&self) {
        reaper::signal(self.process.id(), Signal::CONT);
    }

    pub fn cpu_seconds(&self) -> f64 {
        reaper::cpu_seconds(self.process.id())
    }

    pub fn is_running(&mut self) -> bool {
        self.process.try_wait().unwrap().is_none()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.directory.join("agent.log")).unwrap_or_default())
            .into_owned()
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            let complaints: Vec<&str> = log
                .lines()
                .filter(|line| line.contains("[ERROR]"))
                .collect();
            eprintln!(
                "Nomad's last errors:\n{}",
                complaints[complaints.len().saturating_sub(8)..].join("\n")
            );
        }
        drop(self.clean_up.take());
        let _ = self.process.wait();
    }
}

fn configure(
    directory: &Path,
    node: &str,
    role: Role,
    Ports { http, rpc, serf }: Ports,
    options: &Options,
) {
    let join = |port: u16| {
        format!("server_join {{\nretry_join = [\"127.0.0.1:{port}\"]\nretry_interval = \"1s\"\n}}")
    };
    let (server, client) = match role {
        Role::Both => (
            "enabled = true\nbootstrap_expect = 1".into(),
            "enabled = true".into(),
        ),
        Role::Server(count, first) => {
            let join = first.map(|first| join(first.serf)).unwrap_or_default();
            (
                format!("enabled = true\nbootstrap_expect = {count}\n{join}"),
                "enabled = false".into(),
            )
        }
        Role::Client(server) => (
            "enabled = false".into(),
            format!("enabled = true\n{}", join(server.rpc)),
        ),
    };
    let root = directory.display();
    let name = directory.file_name().unwrap().display();
    let mut volumes = String::new();
    for volume in &options.host_volumes {
        let path = directory.join("volumes").join(volume);
        fs::create_dir_all(&path).unwrap();
        fs::write(path.join("volume-id"), volume).unwrap();
        volumes += &format!(
            "host_volume \"{volume}\" {{ path = \"{}\" }}\n",
            path.display()
        );
    }
    let tls = options.tls.as_ref().map_or(String::new(), |certificates| {
let ca = certificates.ca();
let [cert, key] = certificates.server();
        format!("tls {{\nhttp = true\nverify_https_client = true\nca_file = {ca:?}\ncert_file = {cert:?}\nkey_file = {key:?}\n}}")
    });
    // A port that nothing listens on: it stands for Consul, and for a node that callers can't
    // reach.
    let closed = free_port();
    let advertised = if options.hide_node { closed } else { http };
    let config = format!(
        r#"
        name = "{node}"
        data_dir = "{root}/d"
        region = "{region}"
        bind_addr = "127.0.0.1"
        disable_update_check = true
        ports {{
          http = {http}
          rpc = {rpc}
          serf = {serf}
        }}
        advertise {{
          http = "127.0.0.1:{advertised}"
          rpc = "127.0.0.1"
          serf = "127.0.0.1"
        }}
        consul {{
          address = "127.0.0.1:{closed}"
          auto_advertise = false
          server_auto_join = false
          client_auto_join = false
        }}
        acl {{ enabled = true }}
        server {{
          {server}
        }}
        autopilot {{ cleanup_dead_servers = false }}
        client {{
          {client}
          network_interface = "lo"
          cpu_total_compute = 100000
          memory_total_mb = 100000
          cgroup_parent = "{name}"
          gc_disk_usage_threshold = 100
          gc_inode_usage_threshold = 100
          gc_max_allocs = 5000
          options = {{
            "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"
            "driver.allowlist" = "raw_exec,exec,mock_driver"
          }}
          chroot_env {{
            {chroot}
          }}
          {volumes}
        }}
        plugin "raw_exec" {{ config {{ enabled = true }} }}
        {tls}
        "#,
        region = options.region,
        chroot = chroot(directory),
    );
    fs::write(directory.join("agent.hcl"), config).unwrap();
    fs::write(
        directory.join("extra.hcl"),
        format!("log_level = \"info\"\n{}", options.extra_hcl),
    )
    .unwrap();
}

/// The default chroot copies most of the machine for each task. `sleep` needs a few files.
fn chroot(directory: &Path) -> String {
    let sleep = sleep_binary();
    let libraries = Command::new("ldd")
        .arg(&sleep)
        .output()
        .map(|output| output.stdout)
        .unwrap_or_default();
    let libraries = String::from_utf8_lossy(&libraries);
    let needed = libraries
        .split_whitespace()
        .filter(|word| word.starts_with('/'))
        .chain([sleep.as_str()]);
    let mut files: BTreeMap<PathBuf, &str> = needed
        .map(|path| (fs::canonicalize(path).unwrap(), path))
        .collect();
    fs::write(directory.join("passwd"), "nobody:x:65534:65534::/:/\n").unwrap();
    files.insert(directory.join("passwd"), "/etc/passwd");
    files
        .iter()
        .map(|(source, target)| format!("{source:?} = {target:?}\n"))
        .collect()
}

pub fn command(nomad: &Path, directory: &Path) -> Command {
    let mut command = Command::new(nomad);
    command
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap_or_default())
        .env("HOME", directory);
    // Its plugins leave sockets in the temporary directory.
    command
        .env("TMPDIR", directory)
        .env("CHECKPOINT_DISABLE", "1")
        .stdin(Stdio::null());
    command
}

fn launch(nomad: &Path, directory: &Path) -> Child {
    let log = File::options()
        .create(true)
        .append(true)
        .open(directory.join("agent.log"))
        .unwrap();
    let mut command = command(nomad, directory);
    command.arg("agent").args(
        ["agent.hcl", "extra.hcl"]
            .map(|file| format!("-config={}", directory.join(file).display())),
    );
    // A group of its own keeps Ctrl-C from it, so that the janitor finds its family whole.
    command
        .stdout(log.try_clone().unwrap())
        .stderr(log)
        .process_group(0)
        .spawn()
        .unwrap()
}

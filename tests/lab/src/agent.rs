//! One Nomad process, server and client at once.
//!
//! Never use `-dev` or the defaults instead: they probe cloud metadata addresses, Consul, Vault,
//! Docker and an update server.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use crate::{cluster::Options, free_port, jobs::sleep_binary};

/// Returns the HTTP port.
pub fn configure(directory: &Path, options: &Options) -> u16 {
    let (http, rpc, serf) = (free_port(), free_port(), free_port());
    let (root, name) = (directory.display(), directory.file_name().unwrap().display());
    let mut volumes = String::new();
    for volume in &options.host_volumes {
        let path = directory.join("volumes").join(volume);
        fs::create_dir_all(&path).unwrap();
        fs::write(path.join("volume-id"), volume).unwrap();
        volumes += &format!("host_volume \"{volume}\" {{ path = \"{}\" }}\n", path.display());
    }
    let tls = options.tls.as_ref().map_or(String::new(), |certificates| {
        let (ca, [cert, key]) = (certificates.ca(), certificates.server());
        format!("tls {{\nhttp = true\nverify_https_client = true\nca_file = {ca:?}\ncert_file = {cert:?}\nkey_file = {key:?}\n}}")
    });
    // A port that nothing listens on: it stands for Consul, and for a node that callers can't reach.
    let closed = free_port();
    let advertised = if options.hide_node { closed } else { http };
    let config = format!(
        r#"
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
          enabled = true
          bootstrap_expect = 1
        }}
        client {{
          enabled = true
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
    fs::write(directory.join("extra.hcl"), format!("log_level = \"info\"\n{}", options.extra_hcl)).unwrap();
    http
}

/// The default chroot copies most of the machine for each task. `sleep` needs a few files.
fn chroot(directory: &Path) -> String {
    let sleep = sleep_binary();
    let libraries = Command::new("ldd").arg(&sleep).output().map(|output| output.stdout).unwrap_or_default();
    let libraries = String::from_utf8_lossy(&libraries);
    let needed = libraries.split_whitespace().filter(|word| word.starts_with('/')).chain([sleep.as_str()]);
    let mut files: BTreeMap<PathBuf, &str> = needed.map(|path| (fs::canonicalize(path).unwrap(), path)).collect();
    fs::write(directory.join("passwd"), "nobody:x:65534:65534::/:/\n").unwrap();
    files.insert(directory.join("passwd"), "/etc/passwd");
    files.iter().map(|(source, target)| format!("{source:?} = {target:?}\n")).collect()
}

pub fn command(nomad: &Path, directory: &Path) -> Command {
    let mut command = Command::new(nomad);
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap_or_default()).env("HOME", directory);
    // Its plugins leave sockets in the temporary directory.
    command.env("TMPDIR", directory).env("CHECKPOINT_DISABLE", "1").stdin(Stdio::null());
    command
}

pub fn launch(nomad: &Path, directory: &Path) -> Child {
    let log = File::create(directory.join("agent.log")).unwrap();
    let mut command = command(nomad, directory);
    command
        .arg("agent")
        .args(["agent.hcl", "extra.hcl"].map(|file| format!("-config={}", directory.join(file).display())));
    // A group of its own keeps Ctrl-C from it, so that the janitor finds its family whole.
    command.stdout(log.try_clone().unwrap()).stderr(log).process_group(0).spawn().unwrap()
}

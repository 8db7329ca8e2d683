//! The proxy as a child process.

use std::{
    fs,
    io::{BufRead, BufReader},
    os::unix::process::CommandExt,
    process::{Child, Command, ExitStatus, Stdio},
    sync::{Arc, Mutex},
};

use rustix::process::Signal;

use crate::{Reply, eventually, janitor::Chore, reaper};

pub struct Proxy {
    pub url: String,
    pub pid: u32,
    child: Arc<Mutex<Child>>,
    log: Arc<Mutex<String>>,
    _clean_up: Chore,
}

/// A line of `/proc/<pid>/status` in MB, such as `VmRSS` or its peak, `VmHWM`.
pub fn memory_of(pid: u32, what: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find(|line| line.starts_with(what)).unwrap();
    line.split_whitespace()
        .nth(1)
        .unwrap()
        .parse::<f64>()
        .unwrap()
        * 1024.0
        / 1e6
}

impl Proxy {
    /// Listens on a free port, with no variables but those set on `command`.
    pub async fn start(command: &mut Command) -> Self {
        let port = crate::free_port();
        let is_tls = command
            .get_args()
            .any(|argument| argument == "--listen-cert");
        command.env("NOMAD_ENRICH_LISTEN", format!("127.0.0.1:{port}"));
        Self::start_at(
            command,
            format!(
                "{}://127.0.0.1:{port}",
                if is_tls { "https" } else { "http" }
            ),
        )
        .await
    }

    /// For a command that names its own address.
    pub async fn start_at(command: &mut Command, url: String) -> Self {
        let mut child = command
            .stdin(Stdio::null())
            .stderr(Stdio::piped())
            .process_group(0)
            .spawn()
            .unwrap();
        let log = Arc::<Mutex<String>>::default();
        let lines = BufReader::new(child.stderr.take().unwrap()).lines();
        let writer = log.clone();
        std::thread::spawn(move || {
            for line in lines.map_while(Result::ok) {
                let mut log = writer.lock().unwrap();
                // Benchmarks log millions of lines.
                if log.len() < 16 << 20 {
                    *log += &(line + "\n");
                }
            }
        });
        let pid = child.id();
        let child = Arc::new(Mutex::new(child));
        let owned = child.clone();
        let clean_up = Chore::new(move || {
            let mut child = owned.lock().unwrap();
            let _ = child.kill().and_then(|()| child.wait());
        });
        let proxy = Self {
            url,
            pid,
            child,
            log,
            _clean_up: clean_up,
        };
        eventually("the proxy", async || {
            assert!(
                proxy.exit_status().is_none(),
                "the proxy exited: {}",
                proxy.log()
            );
            std::net::TcpStream::connect(proxy.url.rsplit('/').next().unwrap()).ok()
        })
        .await;
        proxy
    }

    pub async fn get(&self, target: &str, token: &str) -> Reply {
        crate::get(format!("{}{target}", self.url), token).await
    }

    pub fn log(&self) -> String {
        self.log.lock().unwrap().clone()
    }

    /// Waits for a line that holds `text`, and returns it.
    pub async fn logged(&self, text: &str) -> String {
        eventually(&format!("{text:?} in the log"), async || {
            self.log()
                .lines()
                .find(|line| line.contains(text))
                .map(String::from)
        })
        .await
    }

    /// One series, named without the common prefix.
    pub async fn metric(&self, series: &str) -> f64 {
        let text = self.get("/_enrich/metrics", "").await.text();
        let start = format!("nomad_enrich_{series} ");
        text.lines()
            .find_map(|line| line.strip_prefix(&start)?.parse().ok())
            .unwrap_or_else(|| panic!("no {series} in\n{text}"))
    }

    pub async fn metric_reaches(&self, series: &str, value: f64) {
        let deadline = std::time::Instant::now() + crate::PATIENCE;
        loop {
            let found = self.metric(series).await;
            if found == value {
                return;
            }
            assert!(
                std::time::Instant::now() < deadline,
                "{series} is {found}, not {value}"
            );
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
    }

    pub fn terminate(&self) {
        reaper::terminate(self.pid);
    }

    pub fn kill(&self) {
        reaper::signal(self.pid, Signal::KILL);
    }

    pub async fn exit(&self) -> ExitStatus {
        eventually("the exit", async || self.exit_status()).await
    }

    pub fn hang_up(&self) {
        reaper::signal(self.pid, Signal::HUP);
    }

    pub fn exit_status(&self) -> Option<ExitStatus> {
        self.child.lock().unwrap().try_wait().unwrap()
    }

    pub fn memory(&self, what: &str) -> f64 {
        memory_of(self.pid, what)
    }

    pub fn open_files(&self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.pid))
            .unwrap()
            .count()
    }

    pub fn cpu_seconds(&self) -> f64 {
        reaper::cpu_seconds(self.pid)
    }
}

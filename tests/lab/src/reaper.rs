//! Removes what an agent leaves behind: processes, cgroups, mounts and files.

use std::{
    collections::{HashMap, HashSet},
    fs,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process};

pub fn signal(pid: u32, signal: Signal) {
    // It may have ended by itself.
    let _ = kill_process(Pid::from_raw(pid as i32).unwrap(), signal);
}

pub fn terminate(pid: u32) {
    signal(pid, Signal::TERM);
}

/// The fields of `/proc/<pid>/stat` from the state on.
pub fn stat(pid: u32) -> Option<Vec<String>> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    Some(
        stat.rsplit_once(')')?
            .1
            .split_whitespace()
            .map(String::from)
            .collect(),
    )
}

/// The agent of this directory and all that it started. Executors outlive it by design, but they
/// name the directory in their arguments, as it does.
fn family(directory: &Path) -> HashSet<u32> {
    let inside = format!("{}/", directory.display());
    let mut parents = HashMap::new();
    let mut family = HashSet::new();
    for pid in entries(Path::new("/proc"))
        .filter_map(|path| path.file_name()?.to_str()?.parse::<u32>().ok())
    {
        let Some(stat) = stat(pid).filter(|stat| stat[0] != "Z") else {
            continue;
        };
        parents.insert(pid, stat[1].parse::<u32>().unwrap());
        let read = |file| {
            String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default())
                .into_owned()
        };
        let arguments = read("cmdline");
        let is_ours = match arguments.split('\0').nth(1) {
            Some("agent" | "executor") => arguments.contains(&inside),
            // It names nothing in its arguments, but inherits the agent's home.
            Some("logmon") => read("environ").contains(&format!("HOME={}\0", directory.display())),
            _ => false,
        };
        family.extend(is_ours.then_some(pid));
    }
    while let Some((&child, _)) = parents
        .iter()
        .find(|(pid, parent)| family.contains(parent) && !family.contains(pid))
    {
        family.insert(child);
    }
    family
}

pub fn kill_family(directory: &Path) {
    // Stopped first, so that none starts a child or restarts one while the rest are being found.
    let mut stopped = HashSet::new();
    loop {
        let found: Vec<u32> = family(directory).difference(&stopped).copied().collect();
        if found.is_empty() {
            break;
        }
        found.iter().for_each(|&pid| signal(pid, Signal::STOP));
        stopped.extend(found);
    }
    stopped.iter().for_each(|&pid| signal(pid, Signal::KILL));
    for _ in 0..100 {
        if stopped
            .iter()
            .all(|&pid| stat(pid).is_none_or(|stat| stat[0] == "Z"))
        {
            break;
        }
        std::thread::sleep(Duration::from_millis(30));
    }
}

pub fn remove_all(directory: &Path) {
    kill_family(directory);
    let owners = entries(&directory.join("d/alloc")).chain([directory.to_owned()]);
    let mut names: HashSet<String> = owners
        .filter_map(|path| Some(path.file_name()?.to_str()?.to_owned()))
        .collect();
    // Allocations that the client has collected are left only in its log.
    let log = fs::read_to_string(directory.join("agent.log")).unwrap_or_default();
    names.extend(
        log.split("alloc_id=")
            .skip(1)
            .filter_map(|rest| rest.get(..36))
            .map(String::from),
    );
    remove_cgroups(Path::new("/sys/fs/cgroup"), &names, false);
    for batch in mounts_under(directory).chunks(200) {
        let _ = Command::new("umount").arg("-l").args(batch).output();
    }
    // Deleting through a mount would reach outside the directory.
    if mounts_under(directory).is_empty() {
        let _ = fs::remove_dir_all(directory);
    }
}

fn entries(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(directory)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
}

/// Only those named after this cluster or its allocations.
fn remove_cgroups(group: &Path, names: &HashSet<String>, is_ours: bool) {
    for child in entries(group).filter(|path| path.is_dir() && !path.is_symlink()) {
        let name = child.file_name().unwrap_or_default().to_string_lossy();
        remove_cgroups(
            &child,
            names,
            is_ours || names.iter().any(|ours| name.starts_with(ours)),
        );
    }
    if is_ours {
        let _ = fs::remove_dir(group);
    }
}

/// Deepest first.
fn mounts_under(directory: &Path) -> Vec<String> {
    let table = fs::read_to_string("/proc/self/mounts").unwrap_or_default();
    let points = table
        .lines()
        .filter_map(|line| line.split(' ').nth(1))
        .map(|point| point.replace(r"\040", " "));
    let mut points: Vec<String> = points
        .filter(|point| Path::new(point).starts_with(directory))
        .collect();
    points.sort_by(|a, b| b.cmp(a));
    points
}

/// User and system time, of all its threads.
pub fn cpu_seconds(pid: u32) -> f64 {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    let nanoseconds = |thread: fs::DirEntry| {
        fs::read_to_string(thread.path().join("schedstat"))
            .ok()?
            .split(' ')
            .next()?
            .parse::<f64>()
            .ok()
    };
    threads.filter_map(nanoseconds).sum::<f64>() / 1e9
}

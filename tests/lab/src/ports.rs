//! Ports and sockets on loopback that are really closed when they seem so.
//!
//! Tests share one process, and a child that one of them starts holds a copy of every socket until
//! it has loaded its program. So closing a socket is not enough to end it.

use std::{net::Shutdown, os::fd::AsFd, sync::Mutex};

use socket2::SockRef;
use tokio::net::TcpSocket;

/// A port below the ephemeral range, where no outgoing connection can take it before its owner
/// does, and above 10080, the highest port that browsers refuse.
pub fn free_port() -> u16 {
    static TAKEN: Mutex<Vec<u16>> = Mutex::new(Vec::new());
    let mut taken = TAKEN.lock().unwrap();
    let is_new = |port: &u16| !taken.contains(port) && is_free(*port);
    let port = std::iter::repeat_with(|| fastrand::u16(10_081..20_000))
        .find(is_new)
        .unwrap();
    taken.push(port);
    port
}

/// It binds but never listens, so a copy of its socket neither answers nor blocks the port's owner.
pub fn is_free(port: u16) -> bool {
    let probe = TcpSocket::new_v4().unwrap();
    probe.set_reuseaddr(true).unwrap();
    probe.bind(([127, 0, 0, 1], port).into()).is_ok()
}

/// Ends a listener or a connection, with all its copies.
pub fn end(socket: &impl AsFd) {
    // The peer may have reset it already.
    let _ = SockRef::from(socket).shutdown(Shutdown::Both);
}

#[cfg(test)]
mod tests {
    use std::{net::TcpStream, process::Command};

    use super::*;
    use crate::{Mock, reply};

    /// How many of these ports accept a connection, while children are being started.
    fn answering(mut closed_port: impl FnMut() -> u16) -> usize {
        std::thread::scope(|scope| {
            let children = scope.spawn(|| {
                (0..300).for_each(|_| assert!(Command::new("true").status().unwrap().success()))
            });
            let ports = (0..3000)
                .take_while(|_| !children.is_finished())
                .map(|_| closed_port());
            ports
                .filter(|&port| TcpStream::connect(("127.0.0.1", port)).is_ok())
                .count()
        })
    }

    #[test]
    fn nothing_answers_on_a_free_port() {
        assert_eq!(answering(free_port), 0);
    }

    #[test]
    fn nothing_answers_for_a_dropped_mock() {
        let dropped_mock = || {
            let port = free_port();
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_io()
                .build();
            runtime
                .unwrap()
                .block_on(Mock::on_port(port, async |_| reply(200, &[], "")));
            port
        };
        assert_eq!(answering(dropped_mock), 0);
    }
}

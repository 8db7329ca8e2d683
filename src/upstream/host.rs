//! Reaches a host by TCP, also while a name server or one of the host's addresses is silent.

use std::{io, net::IpAddr, sync::Arc, time::Duration};

use dns_lookup::LookupErrorKind;
use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::{
    net::TcpStream,
    sync::watch,
    time::{Instant, sleep, timeout_at},
};

/// How long a lookup is awaited while no address is known. The system's resolver gives each silent
/// name server five seconds, and knows up to three.
const FIRST_LOOKUP: Duration = Duration::from_secs(15);
/// How long a lookup is awaited before the last answer is used, and an address before the next is
/// tried beside it (RFC 8305, section 5).
const HEAD_START: Duration = Duration::from_millis(250);

pub struct Host {
    pub name: String,
    port: u16,
    answers: Arc<watch::Sender<Answers>>,
}

#[derive(Default)]
struct Answers {
    /// From the last lookup that a name server answered.
    addresses: Vec<IpAddr>,
    /// Why the last lookup failed.
    failure: Option<String>,
    /// When the lookup under way began. There is one at a time, because each takes a thread.
    lookup: Option<Instant>,
}

impl Host {
    pub fn new(name: &str, port: u16) -> Self {
        Self {
            name: name.into(),
            port,
            answers: Arc::default(),
        }
    }

    pub async fn addresses(&self) -> io::Result<Vec<IpAddr>> {
        if let Ok(address) = self.name.parse() {
            return Ok(vec![address]);
        }
        let began = self.join_lookup()?;
        let deadline = match self.answers.borrow().addresses.is_empty() {
            true => Instant::now() + FIRST_LOOKUP,
            false => began + HEAD_START,
        };
        let mut changes = self.answers.subscribe();
        _ = timeout_at(deadline, changes.wait_for(|now| now.lookup != Some(began))).await;

        let answers = self.answers.borrow();
        if answers.addresses.is_empty() {
            let cause = answers
                .failure
                .as_deref()
                .unwrap_or("no name server answered");
            return Err(io::Error::other(format!(
                "DNS gave no address for {}: {cause}",
                self.name
            )));
        }
        Ok(answers.addresses.clone())
    }

    /// Starts a lookup unless one is under way, and returns when it began.
    fn join_lookup(&self) -> io::Result<Instant> {
        let mut began = Ok(Instant::now());
        self.answers.send_if_modified(|answers| {
            began = match answers.lookup {
                Some(began) => Ok(began),
                None => self.start_lookup().map(|_| Instant::now()),
            };
            answers.lookup = began.as_ref().ok().copied();
            false
        });
        began
    }

    /// The thread is not the runtime's, so that the process can end while a lookup hangs.
    fn start_lookup(&self) -> io::Result<std::thread::JoinHandle<()>> {
        let name = self.name.clone();
        let answers = self.answers.clone();
        std::thread::Builder::new().spawn(move || {
            let outcome = dns_lookup::lookup_host(&name).map(Vec::from_iter);
            answers.send_modify(|answers| {
                answers.lookup = None;
                answers.failure = outcome.as_ref().err().map(ToString::to_string);
                // Any other failure says that the name is gone, and its address may be a stranger's.
                let is_unanswered = outcome
                    .as_ref()
                    .is_err_and(|error| matches!(error.kind(), LookupErrorKind::Again));
                if !is_unanswered {
                    answers.addresses = outcome.unwrap_or_default();
                }
            });
        })
    }

    /// The first connection that is made, or the last failure.
    pub async fn connect(&self, addresses: Vec<IpAddr>) -> io::Result<TcpStream> {
        let mut untried = addresses.into_iter();
        let mut attempts = FuturesUnordered::new();
        let mut failure = io::ErrorKind::AddrNotAvailable.into();
        loop {
            attempts.extend(
                untried
                    .next()
                    .map(|address| TcpStream::connect((address, self.port))),
            );
            tokio::select! {
                attempt = attempts.next() => match attempt {
                    Some(Ok(socket)) => return Ok(socket),
                    Some(Err(error)) => failure = error,
                    None => return Err(failure),
                },
                () = sleep(HEAD_START), if untried.len() > 0 => {}
            }
        }
    }
}

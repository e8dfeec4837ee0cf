//! The engine against scripted servers on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokendyno_engine::{BuildError, Endpoint, LEAD, Observer, Options, RequestSource};
use tokendyno_record::{Cause, Ending, Outcome, Record, Request};
use tokendyno_schedule::{
    Anchor, Edge, Graph, Limits, RequestId, Scheduler, SchedulerConfig, SessionSource,
};
use tokendyno_wire::HttpRequest;

const HEAD: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";
const TOKEN: &str = "data: {\"choices\":[{\"text\":\"a\"}]}\n\n";
const DONE: &str = "data: [DONE]\n\n";
const PAUSE: Duration = Duration::from_millis(20);

fn chunk(data: &str) -> String {
    format!("{:x}\r\n{data}\r\n", data.len())
}

fn whole_reply() -> String {
    [HEAD, &chunk(TOKEN), &chunk(DONE), &chunk("")].concat()
}

/// Calls `handle` with each connection's number and socket, and returns the port.
fn serve(handle: impl Fn(usize, TcpStream) + Send + Sync + 'static) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (port, handle) = (listener.local_addr().unwrap().port(), Arc::new(handle));
    thread::spawn(move || {
        for (number, socket) in listener.incoming().enumerate() {
            let handle = Arc::clone(&handle);
            thread::spawn(move || handle(number, socket.unwrap()));
        }
    });
    port
}

fn body(bytes: usize) -> Vec<u8> {
    (0..bytes).map(|at| (at % 251) as u8).collect()
}

/// Reads one request, and says whether it arrived whole.
fn receive(socket: &mut impl Read) -> bool {
    let (mut reader, mut line) = (BufReader::new(socket), String::new());
    let Some(length) = reader.read_line(&mut line).ok().and_then(|_| line.trim().parse().ok())
    else {
        return false;
    };
    let mut received = vec![0; length];
    reader.read_exact(&mut received).is_ok() && received == body(length)
}

fn answer_all(socket: &mut (impl Read + Write)) {
    while receive(socket) {
        socket.write_all(whole_reply().as_bytes()).unwrap();
    }
}

/// One conversation, with a pause between its turns.
struct Chat {
    turns: u32,
    body_bytes: usize,
    pause: Duration,
    stall_timeout: Duration,
    give_up_after: Duration,
    grace: Option<Duration>,
    roots: Vec<CertificateDer<'static>>,
}

const CHAT: Chat = Chat {
    turns: 1,
    body_bytes: 10,
    pause: PAUSE,
    stall_timeout: Duration::from_secs(60),
    give_up_after: Duration::from_secs(600),
    grace: None,
    roots: Vec::new(),
};

impl SessionSource for Chat {
    fn graph(&self, _: u64) -> Arc<Graph> {
        let edges = (1..self.turns).map(|to| Edge {
            from: to - 1,
            to,
            anchor: Anchor::Ended,
            delay: self.pause,
        });
        Arc::new(Graph::new(self.turns, edges.collect()).unwrap())
    }
}

impl RequestSource for Chat {
    fn build(&self, _: RequestId) -> Result<(Request, HttpRequest), BuildError> {
        let head = format!("{}\n", self.body_bytes).into_bytes();
        Ok((Request::default(), HttpRequest { head, body: body(self.body_bytes) }))
    }

    fn approximate_bytes(&self, _: RequestId) -> Option<usize> {
        Some(self.body_bytes)
    }
}

struct Log(Vec<Record>);

impl Observer for Log {
    fn started(&mut self, _: Instant) {}

    fn ended(&mut self, record: Record) {
        self.0.push(record);
    }

    fn in_flight(&mut self, _: u64) {}

    fn wants_stop(&self) -> bool {
        false
    }
}

impl Chat {
    fn run_at(&self, url: &str) -> (Vec<Record>, Ending) {
        self.run_on(Endpoint::resolve(&url.parse().unwrap(), Some(&self.roots)).unwrap(), 1)
    }

    fn run_on(&self, endpoint: Endpoint, sessions: u64) -> (Vec<Record>, Ending) {
        let options = Options {
            endpoints: vec![endpoint],
            give_up_after: self.give_up_after,
            backs_off: false,
            reports_first_tokens: false,
            overflow_phrases: None,
            io_threads: 2,
            builder_threads: 1,
            timeouts: tokendyno_engine::Timeouts {
                stall: self.stall_timeout,
                ..tokendyno_engine::Timeouts::of(&Default::default())
            },
        };
        let (duration, grace) = (self.grace, self.grace.unwrap_or_default());
        let limits = Limits { duration, grace, sessions: Some(sessions), ..Limits::default() };
        let scheduler = Scheduler::new(
            self,
            SchedulerConfig { slots: 1, limits, lead: LEAD, ..SchedulerConfig::default() },
        );
        let mut log = Log(Vec::new());
        let finished = tokendyno_engine::run(&options, scheduler, self, &mut log).unwrap();
        (log.0, finished.ending)
    }

    fn run(&self, port: u16) -> Vec<Record> {
        self.run_at(&format!("127.0.0.1:{port}")).0
    }
}

/// `None` stands for success.
fn causes(records: &[Record]) -> Vec<Option<Cause>> {
    let cause = |record: &Record| match &record.outcome {
        Outcome::Succeeded => None,
        Outcome::Failed(failure) => Some(failure.cause),
        Outcome::Cancelled => panic!("cancelled"),
    };
    records.iter().map(cause).collect()
}

/// Sends `reply` to each connection's first request, then closes it or holds it open.
fn reply_once(reply: String, closes: bool) -> u16 {
    serve(move |_, mut socket| {
        receive(&mut socket);
        socket.write_all(reply.as_bytes()).unwrap();
        if !closes {
            receive(&mut socket);
        }
    })
}

#[test]
fn megabyte_bodies_arrive_whole_on_one_connection_and_never_early() {
    let port = serve(|_, mut socket| answer_all(&mut socket));
    let records = Chat { turns: 3, body_bytes: 9 << 20, ..CHAT }.run(port);
    assert_eq!(causes(&records), [None; 3]);
    let connected = records.iter().map(|record| record.transport.connect_ns.is_some());
    assert_eq!(connected.collect::<Vec<_>>(), [true, false, false]);
    for Record { transport, .. } in &records {
        let reply_bytes = (TOKEN.len() + DONE.len()) as u32;
        assert_eq!((transport.sent_bytes, transport.received_bytes), (9 << 20, reply_bytes));
        assert!(transport.writes >= 9 * 8, "a write takes at most 128 KiB");
    }
    for [earlier, later] in records.array_windows() {
        assert!(later.times.due_ns >= earlier.times.ended_ns + PAUSE.as_nanos() as u64);
        assert!(later.times.sent_ns.unwrap() >= later.times.due_ns);
    }
}

#[test]
fn tls_carries_the_same_and_an_unknown_certificate_fails() {
    let certified = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    let key = PrivateKeyDer::Pkcs8(certified.signing_key.serialize_der().into());
    #[allow(deprecated)]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = rustls::ServerConfig::builder_with_provider(provider);
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config =
        Arc::new(config.with_single_cert(vec![certified.cert.der().clone()], key).unwrap());
    let port = serve(move |_, socket| {
        let session = rustls::ServerConnection::new(Arc::clone(&config)).unwrap();
        answer_all(&mut rustls::StreamOwned::new(session, socket));
    });
    let url = format!("https://localhost:{port}");
    let trusting =
        Chat { turns: 2, body_bytes: 9 << 20, roots: vec![certified.cert.der().clone()], ..CHAT };
    assert_eq!(causes(&trusting.run_at(&url).0), [None; 2]);
    assert_eq!(causes(&CHAT.run_at(&url).0), [Some(Cause::Tls)]);
}

#[test]
fn a_request_on_a_stale_connection_is_sent_again_and_counted() {
    let port = serve(|number, mut socket| {
        if number > 0 {
            return answer_all(&mut socket);
        }
        receive(&mut socket);
        socket.write_all(whole_reply().as_bytes()).unwrap();
        receive(&mut socket);
    });
    let records = Chat { turns: 2, ..CHAT }.run(port);
    assert_eq!(causes(&records), [None; 2]);
    assert_eq!((records[0].transport.resent, records[1].transport.resent), (false, true));
}

#[test]
fn a_request_is_sent_again_only_once() {
    let records = CHAT.run(reply_once(String::new(), true));
    assert_eq!(
        (causes(&records), records[0].transport.resent),
        (vec![Some(Cause::Disconnected)], true)
    );
}

#[test]
fn how_a_connection_ends_decides_the_outcome() {
    let short_timeout = Chat { stall_timeout: Duration::from_secs(2), ..CHAT };
    for (reply, closes, cause) in [
        ([HEAD, &chunk(TOKEN)].concat(), true, Some(Cause::Disconnected)),
        ([HEAD, &chunk(TOKEN)].concat(), false, Some(Cause::Timeout)),
        ([HEAD, &chunk(TOKEN), &chunk(DONE)].concat(), true, None),
        ([HEAD, &chunk(TOKEN), &chunk(DONE)].concat(), false, None),
        (["HTTP/1.1 200 OK\r\n\r\n", TOKEN, DONE].concat(), true, None),
        (["HTTP/1.1 200 OK\r\n\r\n", TOKEN].concat(), true, Some(Cause::Truncated)),
    ] {
        assert_eq!(
            causes(&short_timeout.run(reply_once(reply.clone(), closes))),
            [cause],
            "{reply:?}"
        );
    }
}

#[test]
fn a_refusal_that_comes_before_the_body_is_written_is_kept() {
    let port = serve(|_, mut socket| {
        socket.read_exact(&mut [0]).unwrap();
        socket.write_all(b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n").unwrap();
    });
    let records = Chat { body_bytes: 60 << 20, ..CHAT }.run(port);
    assert_eq!(
        (causes(&records), records[0].reply.http_status),
        (vec![Some(Cause::HttpStatus)], Some(413))
    );
}

#[test]
fn a_reply_that_outlasts_the_grace_is_cancelled_and_keeps_its_chunks() {
    let port = reply_once([HEAD, &chunk(TOKEN)].concat(), false);
    let records = Chat { grace: Some(Duration::from_secs(1)), ..CHAT }.run(port);
    assert_eq!(
        (&records[0].outcome, records[0].reply.timeline.chunks().count()),
        (&Outcome::Cancelled, 1)
    );
}

#[test]
fn a_server_that_only_fails_is_given_up_on_after_its_time_and_not_before() {
    let port = serve(|_, mut socket| {
        while receive(&mut socket) {
            socket.write_all(b"HTTP/1.1 500 No\r\nContent-Length: 0\r\n\r\n").unwrap();
        }
    });
    let end = |give_up_after| {
        let chat = Chat { turns: 5000, pause: Duration::ZERO, give_up_after, ..CHAT };
        let (records, ending) = chat.run_at(&format!("127.0.0.1:{port}"));
        (records.len(), ending)
    };
    assert_eq!(
        [end(Duration::ZERO), end(CHAT.give_up_after)],
        [(10, Ending::GaveUp), (5000, Ending::Completed)]
    );
}

#[test]
fn sessions_are_spread_over_the_addresses_of_a_name_and_each_keeps_to_one() {
    let answering =
        |status| reply_once(format!("HTTP/1.1 {status} -\r\nConnection: close\r\n\r\n"), true);
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let addresses =
        [answering(400), closed, answering(404)].map(|port| ([127, 0, 0, 1], port).into());
    let endpoint = Endpoint::at(&"http://service.test".parse().unwrap(), &addresses, None).unwrap();
    let (records, _) = Chat { turns: 2, pause: Duration::ZERO, ..CHAT }.run_on(endpoint, 6);
    let statuses = Vec::from_iter(records.iter().map(|record| record.reply.http_status.unwrap()));
    assert!(statuses.chunks(2).all(|turns| turns[0] == turns[1]), "{statuses:?}");
    assert_eq!(statuses.iter().filter(|&&status| status == 400).count() * 2, statuses.len());
}

//! Memory stays bounded whatever the rate or the reply, and the client is blamed only for its own lag.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use serde_json::json;

use crate::stand_in::{self, chat_stream};
use crate::support::{Run, Sim, assert_mentions, tokendyno, under_limit, warning_kinds};
use crate::verdicts::SHORT;

/// Returns the port. Each connection gets a thread.
fn listen(serve: impl Fn(TcpStream) -> io::Result<()> + Clone + Send + 'static) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let serve = serve.clone();
            thread::spawn(move || serve(socket));
        }
    });
    port
}

fn unprobed(url: &str, flags: &str) -> Run {
    let unprobed = "--no-preflight --model m --tokenizer builtin --no-server-metrics";
    Run::of(&mut tokendyno(&format!("run --url {url} {unprobed} {SHORT} {flags}")))
}

#[test]
fn a_rate_beyond_reach_holds_no_more_requests_than_connections_and_counts_the_rest() {
    let sim = Sim::start("--ttft 1h");
    let flags =
        format!("{SHORT} --no-preflight --rate 1e6 --arrivals constant --duration 1 --grace 0");
    let summary = Run::of(&mut under_limit("-n 364", &sim.run_command(&flags))).summary_after(1);
    let counts = &summary["requests"];
    assert!(counts["issued"].as_u64() <= Some(300) && counts["failed"] == 0, "{counts}");
    assert!(counts["due"].as_u64().unwrap().abs_diff(1_000_000) <= 1, "{counts}");
    assert!(warning_kinds(&summary).contains(&"backlog"));
}

#[test]
fn connections_that_are_slow_to_open_take_no_second_descriptor() {
    // It never accepts, so no handshake ends.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let flags = format!(
        "run --url https://{} --insecure --model m --tokenizer builtin --no-preflight --no-server-metrics {SHORT} --concurrency 100 --duration 0.5 --grace 0",
        listener.local_addr().unwrap()
    );
    let summary = Run::of(&mut under_limit("-n 164", &tokendyno(&flags))).summary_after(1);
    assert_eq!(
        json!([summary["requests"]["failed"], summary["requests"]["unsent"]]),
        json!([0, 100])
    );
}

#[test]
fn a_reply_that_runs_far_past_its_cap_fails() {
    let text = format!(
        "data: {}\n\n",
        json!({ "choices": [{ "delta": { "content": "a".repeat(100_000) } }] })
    );
    let nothing = "data: {\"choices\":[{\"delta\":{}}]}\n\n".repeat(1000);
    for (opening, repeated) in
        [("", text), ("", nothing), ("data: ", "a".repeat(9999)), ("{", " ".repeat(9999))]
    {
        let port = listen(move |mut socket| {
            socket.read_exact(&mut [0; 4])?;
            write!(socket, "HTTP/1.1 200 OK\r\n\r\n{opening}")?;
            (0..100_000).try_for_each(|_| socket.write_all(repeated.as_bytes()))
        });
        let summary =
            unprobed(&format!("127.0.0.1:{port}"), "--requests 2 --concurrency 2").summary_after(1);
        assert_eq!(
            summary["failures"][0]["first_message"],
            "the reply ran far past its cap of 4 tokens"
        );
    }
}

#[test]
fn a_slow_handshake_is_not_the_clients_lag() {
    let closing = chat_stream(1).replacen("\r\n", "\r\nConnection: close\r\n", 1);
    let server = stand_in::serve_on(Some(stand_in::self_signed().1), move |_| closing.clone());
    let slow = listen(move |mut client| {
        thread::sleep(Duration::from_millis(500));
        let mut upstream = TcpStream::connect(("127.0.0.1", server))?;
        let (mut from, mut to) = (client.try_clone()?, upstream.try_clone()?);
        thread::spawn(move || io::copy(&mut from, &mut to));
        io::copy(&mut upstream, &mut client).map(drop)
    });
    let run = unprobed(&format!("https://127.0.0.1:{slow}"), "--insecure --rate 20 --requests 6");
    assert_mentions(&run.printed.stdout, &["A new connection took", "TTFT leaves that time out"]);
    let records = run.records();
    let total = |part: &str, key: &str| -> f64 {
        records.iter().filter_map(|record| record[part][key].as_f64()).sum()
    };
    let (late, waited) = (
        total("times", "sent_ns") - total("times", "due_ns"),
        total("transport", "connect_wait_ns"),
    );
    let lag = run.summary()["client"]["send_lag_ms"]["mean"].as_f64().unwrap() * 6e6;
    assert!(waited > 4e8 && (lag - (late - waited)).abs() < 1e3, "{lag} {late} {waited}");
}

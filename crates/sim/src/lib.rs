//! A simulated OpenAI-compatible inference server, on loopback.
//!
//! It tokenizes what it is sent, so its counts and cache hits are real. Its timing is a model. Its
//! HTTP is hyper's and shares no code with the client's, so each checks the other.

#![warn(missing_docs)]

mod batcher;
mod cache;
mod chunks;
mod clock;
mod config;
mod content;
mod faults;
mod images;
mod metrics;
mod model;
mod noise;
mod output;
mod pooling;
mod reply;
mod request;
mod routes;
mod send_log;
mod socket;
mod tls;
mod typed;
mod virtual_server;

use std::cell::Cell;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

pub use batcher::RequestHandle;
pub use cache::{Demand, Hits};
pub use config::{Answers, CacheSize, Config, Costs, ReplyShape, Timing};
pub use faults::{Fault, Faults};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
pub use noise::Noise;
pub use send_log::SendLogEntry;
use tokendyno_tokenizer::Tokenizer;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::oneshot;
use tokio::task::{LocalSet, spawn_local};
use tokio_rustls::TlsAcceptor;
pub use virtual_server::{VirtualLoad, VirtualServer};

use crate::model::Model;

/// What `/v1/models` gives as `owned_by`, so that a client can tell that the server is simulated.
pub const OWNER: &str = "tokendyno-sim";

/// Why the simulated server could not start, or could not keep its send log.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The port is taken or not allowed.
    #[error("cannot listen on 127.0.0.1:{port}: {cause}; choose another --port")]
    Listen {
        /// The port in the config.
        port: u16,
        /// The system's error.
        cause: io::Error,
    },
    /// The send log could not be created or written.
    #[error("cannot write {}: {cause}", path.display())]
    SendLog {
        /// The file in the config.
        path: PathBuf,
        /// The system's error.
        cause: io::Error,
    },
    /// A setting is invalid. The text names its flag.
    #[error("{0}")]
    Config(String),
    /// The server's thread, runtime or timer could not be created.
    #[error("cannot start the server: {0}")]
    Start(#[from] io::Error),
}

/// A running server. It stops when dropped.
pub struct Server {
    url: String,
    /// The thread returns the error that stopped the send log, if any did.
    running: Option<(oneshot::Sender<()>, JoinHandle<Option<Error>>)>,
}

impl Server {
    /// Starts the server on a new thread, and returns once it accepts connections.
    pub fn start(config: Config, tokenizer: Arc<Tokenizer>) -> Result<Self, Error> {
        let (ready, readiness) = std::sync::mpsc::sync_channel(1);
        let scheme = if config.tls.is_some() { "https" } else { "http" };
        let (stop, stopped) = oneshot::channel();
        // One thread serves, and these tokenize long prompts beside it.
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .max_blocking_threads(2)
            .on_thread_start(tokendyno_os::yield_to_others)
            .thread_keep_alive(Duration::from_secs(86_400))
            .build()?;
        let thread = std::thread::Builder::new().name("sim".into()).spawn(move || {
            LocalSet::new().block_on(&runtime, async {
                let (address, model) = match serve(config, tokenizer) {
                    Ok(started) => started,
                    Err(error) => {
                        let _ = ready.send(Err(error));
                        return None;
                    }
                };
                if ready.send(Ok(address)).is_ok() {
                    let _ = stopped.await;
                }
                model.send_log.as_ref()?.borrow_mut().take_error()
            })
        })?;
        let address = readiness.recv().map_err(io::Error::other)??;
        Ok(Self { url: format!("{scheme}://{address}"), running: Some((stop, thread)) })
    }

    /// The base URL, such as `http://127.0.0.1:8000`, with the port that was really bound.
    pub fn url(&self) -> String {
        self.url.clone()
    }

    /// Stops the server. Returns an error if a failed write ended the send log early.
    pub fn stop(mut self) -> Result<(), Error> {
        self.shut_down().map_or(Ok(()), Err)
    }

    fn shut_down(&mut self) -> Option<Error> {
        let (stop, thread) = self.running.take()?;
        drop(stop);
        thread.join().ok()?
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.shut_down();
    }
}

fn serve(config: Config, tokenizer: Arc<Tokenizer>) -> Result<(SocketAddr, Rc<Model>), Error> {
    let (port, tls) = (config.port, config.tls.as_deref().map(tls::acceptor).transpose()?);
    let listener = listen(port).map_err(|cause| Error::Listen { port, cause })?;
    let address = listener.local_addr()?;
    let model = Model::start(config, tokenizer)?;
    spawn_local(accept(listener, tls, Rc::clone(&model)));
    Ok((address, model))
}

fn listen(port: u16) -> io::Result<TcpListener> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    // Connections inherit it, so that even what comes before `accept` is stamped.
    tokendyno_os::enable_receive_stamps(&socket);
    socket.bind((Ipv4Addr::LOCALHOST, port).into())?;
    // A benchmark opens thousands of connections at once.
    socket.listen(65_535)
}

async fn accept(listener: TcpListener, tls: Option<TlsAcceptor>, model: Rc<Model>) {
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            // Out of descriptors, most likely, until a connection closes.
            tokio::time::sleep(Duration::from_millis(10)).await;
            continue;
        };
        let _ = socket.set_nodelay(true);
        let (model, latest) = (Rc::clone(&model), Rc::new(Cell::new(Instant::now())));
        let (socket, writer) = socket.into_split();
        let socket =
            tokio::io::join(socket::Stamped { socket, latest: Rc::clone(&latest) }, writer);
        match tls.clone() {
            None => spawn_local(answer_all(socket, model, latest)),
            Some(tls) => spawn_local(async move {
                if let Ok(socket) = tls.accept(socket).await {
                    answer_all(socket, model, latest).await;
                }
            }),
        };
    }
}

async fn answer_all(
    socket: impl AsyncRead + AsyncWrite + Unpin,
    model: Rc<Model>,
    latest_read: Rc<Cell<Instant>>,
) {
    let service =
        service_fn(|request| routes::answer(Rc::clone(&model), request, Rc::clone(&latest_read)));
    // A client may leave at any time.
    let _ = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(model.config.keep_alive)
        .writev(false)
        .serve_connection(TokioIo::new(socket), service)
        .await;
}

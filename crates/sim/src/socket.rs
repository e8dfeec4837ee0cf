//! A socket that knows when its latest bytes reached the kernel, so that a busy server does not
//! blame its own lateness on the client.

use std::cell::Cell;
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use tokio::io::{AsyncRead, Interest, ReadBuf};
use tokio::net::tcp::OwnedReadHalf;

pub(crate) struct Stamped {
    pub socket: OwnedReadHalf,
    pub latest: Rc<Cell<Instant>>,
}

impl AsyncRead for Stamped {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let socket = self.socket.as_ref();
        loop {
            ready!(socket.poll_read_ready(context))?;
            match socket.try_io(Interest::READABLE, || {
                tokendyno_os::receive(socket, buffer.initialize_unfilled())
            }) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                received => {
                    let received = received?;
                    self.latest.set(received.at);
                    buffer.advance(received.len);
                    return Poll::Ready(Ok(()));
                }
            }
        }
    }
}

//! Ends long work whose client has left. The server itself runs a handler to its end once the request is read.

use std::{
    any::Any,
    os::fd::{AsRawFd, RawFd},
    time::Duration,
};

use actix_tls::accept::rustls_0_23::TlsStream;
use actix_web::{HttpRequest, dev::Extensions, rt::net::TcpStream};
use nix::{
    errno::Errno,
    sys::socket::{MsgFlags, recv},
};

use crate::service::{Error, Result};

/// Short work is thus also done for a client that closes its sending side and still listens.
const LOOK_INTERVAL: Duration = Duration::from_millis(500);

struct Socket(RawFd);

pub fn note_socket(connection: &dyn Any, data: &mut Extensions) {
    let over_tls = || connection.downcast_ref::<TlsStream<TcpStream>>().map(|stream| stream.get_ref().0);
    if let Some(stream) = connection.downcast_ref::<TcpStream>().or_else(over_tls) {
        data.insert(Socket(stream.as_raw_fd()));
    }
}

pub async fn unless_gone<T>(request: &HttpRequest, work: impl Future<Output = Result<T>>) -> Result<T> {
    let is_there = |socket: &Socket| {
        matches!(
            recv(socket.0, &mut [0], MsgFlags::MSG_PEEK | MsgFlags::MSG_DONTWAIT),
            Ok(1..) | Err(Errno::EAGAIN | Errno::EINTR)
        )
    };
    let gone = async {
        tokio::time::sleep(LOOK_INTERVAL).await;
        while request.conn_data().is_none_or(is_there) {
            tokio::time::sleep(LOOK_INTERVAL).await;
        }
    };
    tokio::select! {
        result = work => result,
        () = gone => Err(Error::Malformed("the connection was closed before the answer was ready".into())),
    }
}

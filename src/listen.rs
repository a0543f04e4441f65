//! Opens a TCP port.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use rustix::io::Errno;
use tokio::net::TcpListener;

/// `[::]` also works where the kernel has no IPv6, so that one manifest suits every cluster.
pub async fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let outcome = TcpListener::bind(address).await;
    let lacks_family =
        outcome.as_ref().is_err_and(|error| Errno::from_io_error(error) == Some(Errno::AFNOSUPPORT));
    if lacks_family && address.ip() == Ipv6Addr::UNSPECIFIED {
        return TcpListener::bind((Ipv4Addr::UNSPECIFIED, address.port())).await;
    }
    outcome
}

//! A slow link between a tor and its guards.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use super::web;

/// An HTTP CONNECT proxy to loopback ports that holds every byte back. Returns its port.
pub fn delaying_proxy(each_way: Duration) -> u16 {
    web::server(move |mut near| {
        let head = web::read_head(&near);
        let target = head.first().and_then(|line| line.split(' ').nth(1)?.parse::<SocketAddr>().ok());
        if let Some(Ok(far)) = target.filter(|target| target.ip().is_loopback()).map(TcpStream::connect) {
            _ = near.write_all(b"HTTP/1.0 200 OK\r\n\r\n");
            delay(near.try_clone().unwrap(), far.try_clone().unwrap(), each_way);
            delay(far, near, each_way);
        }
    })
}

fn delay(mut from: TcpStream, mut to: TcpStream, time: Duration) {
    let (sender, held) = mpsc::channel();
    to.set_nodelay(true).unwrap();
    std::thread::spawn(move || {
        let mut buffer = [0; 1 << 16];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            _ = sender.send((Instant::now() + time, buffer[..length].to_vec()));
        }
    });
    std::thread::spawn(move || {
        for (due, bytes) in held {
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            _ = to.write_all(&bytes);
        }
    });
}

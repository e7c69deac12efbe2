//! A TCP proxy on loopback, to make a server drop out and return.

use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

#[derive(Default)]
struct Line {
    cut: bool,
    closed: bool,
    sockets: Vec<TcpStream>,
    connections: usize,
}

/// Runs on threads of its own, so it serves blocking and async tests alike.
pub struct Proxy {
    addr: SocketAddr,
    line: Arc<Mutex<Line>>,
}

impl Proxy {
    /// `server` is `127.0.0.1:PORT`, with or without a scheme.
    pub fn to(server: impl ToString) -> Self {
        let server: SocketAddr =
            server.to_string().rsplit("://").next().unwrap().trim_end_matches('/').parse().unwrap();
        assert!(server.ip().is_loopback());
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self { addr: listener.local_addr().unwrap(), line: Arc::default() };
        let line = proxy.line.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let mut line = line.lock().unwrap();
                if line.closed {
                    return;
                }
                line.connections += 1;
                if !line.cut
                    && let Ok(server) = TcpStream::connect(server)
                {
                    // Sockets that have ended would otherwise use up the process's descriptors.
                    line.sockets.retain(|socket| socket.peer_addr().is_ok());
                    pump(&client, &server);
                    pump(&server, &client);
                    line.sockets.extend([client, server]);
                }
            }
        });
        proxy
    }

    pub fn addr(&self) -> SocketAddr {
        self.addr
    }

    /// Ends every connection, and hangs up on new ones.
    pub fn cut(&self) {
        let mut line = self.line.lock().unwrap();
        line.cut = true;
        for socket in line.sockets.drain(..) {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }

    pub fn restore(&self) {
        self.line.lock().unwrap().cut = false;
    }

    /// How many clients have connected, also while it was cut.
    pub fn connections(&self) -> usize {
        self.line.lock().unwrap().connections
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.cut();
        self.line.lock().unwrap().closed = true;
        let _wakes_the_listener = TcpStream::connect(self.addr);
    }
}

fn pump(from: &TcpStream, to: &TcpStream) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    let _ = to.set_nodelay(true);
    thread::spawn(move || {
        let _ = std::io::copy(&mut from, &mut to);
        let _ = to.shutdown(Shutdown::Write);
    });
}

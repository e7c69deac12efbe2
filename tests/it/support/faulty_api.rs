//! An HTTP proxy on loopback that notes each request to a cloud's API, and answers chosen ones with an error, or not
//! at all.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

#[derive(Default)]
struct Rules {
    /// A text in the request, and the status and body of its answer.
    fault: Option<(String, u16, String)>,
    /// A text in the server's answers, and what it becomes.
    rewrite: Option<(String, String)>,
    /// Texts of requests whose answers are yet to be lost.
    to_lose: Vec<String>,
    /// The lost answers to requests that EC2 knows again by their token.
    replays: HashMap<String, Message>,
    requests: Vec<String>,
    closed: bool,
}

pub struct FaultyApi {
    addr: SocketAddr,
    rules: Arc<Mutex<Rules>>,
}

impl FaultyApi {
    /// Of `url`, only the address and port are used.
    pub fn to(url: &str) -> Self {
        let server = url::Url::parse(url).unwrap().socket_addrs(|| None).unwrap()[0];
        assert!(server.ip().is_loopback());
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self { addr: listener.local_addr().unwrap(), rules: Arc::default() };
        let rules = proxy.rules.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !rules.lock().unwrap().closed) {
                let rules = rules.clone();
                thread::spawn(move || serve(client, server, &rules));
            }
        });
        proxy
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.addr)
    }

    /// From now on, a request whose first line or body holds `text` gets this answer, and never reaches the server.
    pub fn fail(&self, text: &str, status: u16, body: &str) {
        self.rules.lock().unwrap().fault = Some((text.to_owned(), status, body.to_owned()));
    }

    /// The next request that holds `text` reaches the server, and its client is hung up on.
    pub fn lose_answer(&self, text: &str) {
        self.rules.lock().unwrap().to_lose.push(text.to_owned());
    }

    /// Says whether every answer that was to be lost has been.
    pub fn stop_losing(&self) -> bool {
        std::mem::take(&mut self.rules.lock().unwrap().to_lose).is_empty()
    }

    pub fn restore(&self) {
        self.rules.lock().unwrap().fault = None;
    }

    pub fn rewrite(&self, from: &str, to: &str) {
        self.rules.lock().unwrap().rewrite = Some((from.to_owned(), to.to_owned()));
    }

    /// The first line and the body of each request since the last call.
    pub fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.rules.lock().unwrap().requests)
    }
}

impl Drop for FaultyApi {
    fn drop(&mut self) {
        self.rules.lock().unwrap().closed = true;
        let _wakes_the_listener = TcpStream::connect(self.addr);
    }
}

/// One request for each connection, passed on as HTTP/1.0 so that no answer comes in chunks.
fn serve(mut client: TcpStream, server: SocketAddr, rules: &Mutex<Rules>) -> std::io::Result<()> {
    let request = Message::read(&client, false)?;
    let seen = format!("{} {}", request.first_line, request.body);
    let (fault, rewrite) = {
        let mut rules = rules.lock().unwrap();
        rules.requests.push(seen.clone());
        (rules.fault.clone().filter(|(text, ..)| seen.contains(text)), rules.rewrite.clone())
    };
    if let Some((_, status, body)) = fault {
        return Message { first_line: format!("HTTP/1.1 {status} Fault"), headers: Vec::new(), body }
            .write(&mut client);
    }
    let replay = rules.lock().unwrap().replays.remove(&seen);
    if let Some(answer) = replay {
        return answer.write(&mut client);
    }
    let mut server = TcpStream::connect(server)?;
    Message { first_line: request.first_line.replace("HTTP/1.1", "HTTP/1.0"), ..request }.write(&mut server)?;
    let mut answer = Message::read(&server, true)?;
    if let Some((from, to)) = rewrite {
        answer.body = answer.body.replace(&from, &to);
    }
    let mut rules = rules.lock().unwrap();
    if let Some(place) = rules.to_lose.iter().position(|text| seen.contains(text)) {
        rules.to_lose.remove(place);
        // moto would make a second one.
        if seen.contains("ClientToken=") {
            rules.replays.insert(seen, answer);
        }
        return Ok(());
    }
    drop(rules);
    answer.write(&mut client)
}

struct Message {
    first_line: String,
    /// Without those that `write` sets.
    headers: Vec<String>,
    body: String,
}

impl Message {
    fn read(stream: &TcpStream, until_closed: bool) -> std::io::Result<Self> {
        let mut reader = BufReader::new(stream);
        let mut lines = (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let first_line = lines.next().ok_or(std::io::ErrorKind::UnexpectedEof)?;
        let (mut headers, mut length) = (Vec::new(), if until_closed { u64::MAX } else { 0 });
        for line in lines {
            match line.to_lowercase().split_once(": ") {
                Some(("content-length", given)) => length = given.parse().unwrap(),
                Some(("connection", _)) => {}
                _ => headers.push(line + "\r\n"),
            }
        }
        let mut body = String::new();
        reader.take(length).read_to_string(&mut body)?;
        Ok(Self { first_line, headers, body })
    }

    fn write(&self, stream: &mut TcpStream) -> std::io::Result<()> {
        let (Self { first_line, body, .. }, headers) = (self, self.headers.concat());
        let text =
            format!("{first_line}\r\n{headers}Connection: close\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        stream.write_all(text.as_bytes())
    }
}

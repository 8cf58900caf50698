//! The hosts of a running gateway. They send and receive apart, so that one thread can keep many
//! requests in flight.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use super::Round;
use super::features::{Task, Way};
use super::home::{Home, Process};

const INITIALIZE: &str = r#"{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"bench","version":"1"}}}"#;
const INITIALIZED: &str = r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#;
const HEADERS: &str = "POST /mcp HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n\
    accept: application/json, text/event-stream\r\nmcp-protocol-version: 2025-11-25\r\n";

pub struct Host {
    connections: Vec<Connection>,
    gateway: Process,
    last_id: u64,
}

struct Connection {
    input: Box<dyn Write>,
    output: BufReader<Box<dyn Read>>,
    /// The headers of each request, if it is HTTP.
    headers: Option<String>,
}

impl Host {
    pub fn connect(home: &Home, way: Way, task: &Task) -> Self {
        let (gateway, mut connections);
        if way == Way::Http {
            let free = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
            let (address, sessions) = (free.to_string(), task.at_once.to_string());
            let serve = ["serve", "--no-auth", "--http", &address, "--max-sessions", &sessions];
            gateway = Process::piped(&mut home.gateway(&serve));
            connections = Vec::from_iter((0..task.at_once).map(|_| Connection::http(&address)));
        } else {
            let mut process = Process::piped(&mut home.gateway(&["serve"]));
            let (input, output) = (process.0.stdin.take(), process.0.stdout.take());
            connections = vec![Connection::new(input.unwrap(), output.unwrap(), None)];
            gateway = process;
        }
        // A modern host has no handshake.
        if task.params.get("_meta").is_none() {
            connections.iter_mut().for_each(Connection::greet);
        }
        Self { connections, gateway, last_id: 0 }
    }

    pub fn ask(&mut self, Task { method, params, at_once, .. }: &Task) -> Round {
        let count = self.connections.len();
        let turns = || (0..count).cycle().take(*at_once);
        let requests = Vec::from_iter(turns().map(|turn| {
            self.last_id += 1;
            let id = self.last_id;
            self.connections[turn].frame(&format!(
                r#"{{"jsonrpc":"2.0","id":{id},"method":"{method}","params":{params}}}"#
            ))
        }));
        let (cpu, began) = (self.gateway.cpu(), Instant::now());
        turns().zip(&requests).for_each(|(turn, request)| self.connections[turn].send(request));
        let replies = turns().map(|turn| self.connections[turn].receive()).collect();
        Round { time: began.elapsed(), cpu: self.gateway.cpu() - cpu, replies }
    }
}

impl Connection {
    fn new(
        input: impl Write + 'static,
        output: impl Read + 'static,
        headers: Option<String>,
    ) -> Self {
        let output = BufReader::with_capacity(1 << 16, Box::new(output) as Box<dyn Read>);
        Self { input: Box::new(input), output, headers }
    }

    fn http(address: &str) -> Self {
        let pause = |_: &_| std::thread::sleep(Duration::from_millis(1));
        let stream = (0..10_000).find_map(|_| TcpStream::connect(address).inspect_err(pause).ok());
        let stream = stream.expect("it never listened");
        stream.set_nodelay(true).unwrap();
        Self::new(stream.try_clone().unwrap(), stream, Some(HEADERS.into()))
    }

    fn greet(&mut self) {
        self.send(&self.frame(INITIALIZE));
        self.receive();
        self.send(&self.frame(INITIALIZED));
        if self.headers.is_some() {
            self.receive();
        }
    }

    fn frame(&self, message: &str) -> String {
        match &self.headers {
            Some(headers) => format!("{headers}content-length: {}\r\n\r\n{message}", message.len()),
            None => format!("{message}\n"),
        }
    }

    fn send(&mut self, frame: &str) {
        self.input.write_all(frame.as_bytes()).unwrap();
    }

    /// The next response. On HTTP it is plain JSON, since no task sends anything before it.
    fn receive(&mut self) -> String {
        let mut lines = (&mut self.output).lines().map(Result::unwrap);
        let Some(headers) = &mut self.headers else {
            let is_response = |line: &String| !line.starts_with(r#"{"jsonrpc":"2.0","method""#);
            return lines.find(is_response).expect("it has exited");
        };
        let mut length = None;
        for header in lines.take_while(|line| !line.is_empty()) {
            match header.split_once(": ") {
                Some(("content-length", value)) => length = value.parse().ok(),
                Some(("mcp-session-id", _)) => headers.extend([&header, "\r\n"]),
                _ => {}
            }
        }
        let mut body = vec![0; length.expect("the response has no length")];
        self.output.read_exact(&mut body).unwrap();
        String::from_utf8(body).unwrap()
    }
}

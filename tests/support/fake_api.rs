//! A bare HTTP server for the fakes, which can write its own reason phrases and lose replies.

use std::{
    collections::HashMap,
    io::{Read, Write},
    net::TcpListener,
    sync::{Arc, Mutex, MutexGuard},
};

use super::Value;

pub struct Request {
    pub method: String,
    pub path: String,
    pub query: Vec<(String, String)>,
    pub headers: HashMap<String, String>,
    pub body: Vec<u8>,
}

pub struct Response {
    pub status: u16,
    pub reason: String,
    pub headers: Vec<(&'static str, String)>,
    pub body: Value,
}

pub trait Api: Send + 'static {
    fn answer(&mut self, request: &Request) -> Response;
}

type Edit<A> = Box<dyn FnOnce(&mut A) + Send>;

struct Shared<A> {
    api: Mutex<A>,
    /// Each strikes once, at the next request whose line has all the words of its pattern. Without an edit, the
    /// request is carried out and its reply lost.
    faults: Mutex<Vec<(String, Option<Edit<A>>)>>,
    lines: Mutex<Vec<String>>,
}

pub struct Fake<A> {
    pub url: String,
    shared: Arc<Shared<A>>,
}

pub fn pairs(encoded: &[u8]) -> Vec<(String, String)> {
    url::form_urlencoded::parse(encoded).into_owned().collect()
}

impl<A: Api> Fake<A> {
    pub fn start(api: A) -> Self {
        Self::start_with(api, None)
    }

    pub fn start_with(api: A, tls: Option<Arc<rustls::ServerConfig>>) -> Self {
        rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url =
            format!("http{}://{}", if tls.is_some() { "s" } else { "" }, listener.local_addr().unwrap());
        let shared =
            Arc::new(Shared { api: Mutex::new(api), faults: Mutex::default(), lines: Mutex::default() });
        let served = shared.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (served, tls) = (served.clone(), tls.clone());
                std::thread::spawn(move || match tls {
                    Some(tls) => served
                        .serve(rustls::StreamOwned::new(rustls::ServerConnection::new(tls).unwrap(), stream)),
                    None => served.serve(stream),
                });
            }
        });
        Self { url, shared }
    }

    pub fn state(&self) -> MutexGuard<'_, A> {
        self.shared.api.lock().unwrap()
    }

    pub fn lose_reply(&self, pattern: &str) {
        self.shared.faults.lock().unwrap().push((pattern.into(), None));
    }

    pub fn before(&self, pattern: &str, edit: impl FnOnce(&mut A) + Send + 'static) {
        self.shared.faults.lock().unwrap().push((pattern.into(), Some(Box::new(edit))));
    }

    /// How many requests so far had all the words of `pattern`.
    pub fn count(&self, pattern: &str) -> usize {
        self.shared.lines.lock().unwrap().iter().filter(|line| has_words(line, pattern)).count()
    }

    pub fn all_faults_struck(&self) -> bool {
        self.shared.faults.lock().unwrap().is_empty()
    }
}

fn has_words(line: &str, pattern: &str) -> bool {
    pattern.split_whitespace().all(|word| line.contains(word))
}

impl<A: Api> Shared<A> {
    fn serve(&self, mut stream: impl Read + Write) -> Option<()> {
        let request = read_request(&mut stream)?;
        let query: Vec<_> = request.query.iter().map(|(key, value)| format!("{key}={value}")).collect();
        let line = format!("{} {}?{}", request.method, request.path, query.join("&"));
        let fault =
            self.faults.lock().unwrap().extract_if(.., |(pattern, _)| has_words(&line, pattern)).next();
        self.lines.lock().unwrap().push(line);
        let mut api = self.api.lock().unwrap();
        let is_lost = fault.is_some_and(|(_, edit)| edit.map(|edit| edit(&mut api)).is_none());
        let Response { status, reason, headers, body } = api.answer(&request);
        drop(api);
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let headers: String = headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let reply = format!(
            "HTTP/1.1 {status} {reason}\r\n{headers}Connection: close\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        );
        (!is_lost).then(|| stream.write_all(reply.as_bytes()).ok())?
    }
}

fn read_request(stream: &mut impl Read) -> Option<Request> {
    let (mut bytes, mut chunk) = (Vec::new(), [0; 16384]);
    loop {
        let count = stream.read(&mut chunk).ok().filter(|count| *count > 0)?;
        bytes.extend(&chunk[..count]);
        let mut slots = [httparse::EMPTY_HEADER; 32];
        let mut head = httparse::Request::new(&mut slots);
        let httparse::Status::Complete(start) = head.parse(&bytes).ok()? else { continue };
        let header = |header: &httparse::Header| {
            (header.name.to_lowercase(), String::from_utf8_lossy(header.value).into())
        };
        let headers: HashMap<String, String> = head.headers.iter().map(header).collect();
        if bytes.len() - start >= headers.get("content-length").map_or(0, |length| length.parse().unwrap()) {
            let (path, query) = head.path?.split_once('?').unwrap_or((head.path?, ""));
            let (method, body) = (head.method?.into(), bytes[start..].into());
            return Some(Request {
                method,
                path: path.into(),
                query: pairs(query.as_bytes()),
                headers,
                body,
            });
        }
    }
}

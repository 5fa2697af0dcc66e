//! A web server on loopback for images.

use std::{
    collections::HashMap,
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use sha2::{Digest, Sha256};

#[derive(Default)]
pub struct State {
    /// By file name.
    pub requests: HashMap<String, usize>,
    /// An image stops halfway for as long as this is set.
    pub is_held: bool,
    /// The connection ends halfway through an image.
    pub breaks_off: bool,
}

pub struct Files {
    pub url: String,
    folder: tempfile::TempDir,
    state: Arc<Mutex<State>>,
}

/// As much of a qcow2 image as nodeherd looks at, filled with `fill`.
pub fn image(fill: u8, size: usize) -> Vec<u8> {
    let mut image = [&b"QFI\xfb\0\0\0\x03"[..], &[0; 504]].concat();
    image.resize(size, fill);
    image
}

pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

impl Files {
    pub fn start() -> Self {
        let (listener, folder) = (TcpListener::bind("127.0.0.1:0").unwrap(), tempfile::tempdir().unwrap());
        let files =
            Self { url: format!("http://{}", listener.local_addr().unwrap()), folder, state: Arc::default() };
        let (folder, state) = (files.folder.path().to_owned(), files.state.clone());
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (folder, state) = (folder.clone(), state.clone());
                std::thread::spawn(move || serve(stream, folder, &state));
            }
        });
        files
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Also lists it in `SUMS`.
    pub fn publish(&self, name: &str, content: &[u8]) {
        std::fs::write(self.path(name), content).unwrap();
        std::fs::write(self.path("SUMS"), format!("{} *{name}\n", sha256(content))).unwrap();
    }

    /// The table of an image that goes by `SUMS`.
    pub fn table(&self, image: &str, file: &str) -> String {
        format!("\n[images.{image}]\nurl = '{0}/{file}'\nchecksums = '{0}/SUMS'\n", self.url)
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn requests(&self, name: &str) -> usize {
        self.state().requests.get(name).copied().unwrap_or(0)
    }
}

fn serve(mut stream: TcpStream, folder: PathBuf, state: &Mutex<State>) -> std::io::Result<()> {
    let head: Vec<_> =
        BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let name = head.first().and_then(|line| line.split([' ', '?']).nth(1)).unwrap_or("/")[1..].to_owned();
    *state.lock().unwrap().requests.entry(name.clone()).or_default() += 1;
    let Ok(mut file) = std::fs::File::open(folder.join(&name)) else {
        return stream.write_all(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n");
    };
    let size = file.metadata()?.len();
    write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: {size}\r\nConnection: close\r\n\r\n")?;
    std::io::copy(&mut Read::take(&mut file, size / 2), &mut stream)?;
    while name != "SUMS" && state.lock().unwrap().is_held {
        std::thread::sleep(Duration::from_millis(20));
    }
    if name == "SUMS" || !state.lock().unwrap().breaks_off {
        std::io::copy(&mut file, &mut stream)?;
    }
    Ok(())
}

//! Real PostgreSQL servers, from `scripts/postgres`.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    process::{Child, Command, Stdio},
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use sqlx::{AssertSqlSafe, Connection, PgConnection};
use tokio::runtime::Runtime;

pub const VARIABLE: &str = "NODEHERD_DATABASE_URL";

/// For the tests that do not stop it. It ends with this process.
pub static SHARED: LazyLock<Server> = LazyLock::new(Server::start);

/// With `NODEHERD_TEST_STORE=postgres`, every `Herd` has a database on the shared server.
pub fn is_chosen() -> bool {
    std::env::var("NODEHERD_TEST_STORE").is_ok_and(|store| store == "postgres")
}

pub struct Server {
    script: Child,
    url: String,
}

impl Server {
    pub fn start() -> Self {
        let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/postgres"));
        let mut server = Self {
            script: script.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap(),
            url: String::new(),
        };
        server.url = server.answer();
        server
    }

    fn answer(&mut self) -> String {
        BufReader::new(self.script.stdout.as_mut().unwrap())
            .lines()
            .next()
            .expect("scripts/postgres has failed")
            .unwrap()
    }

    /// `stop`, `crash`, `start`, `replicate` or `promote`.
    pub fn order(&mut self, order: &str) {
        writeln!(self.script.stdin.as_mut().unwrap(), "{order}").unwrap();
        self.answer();
    }

    /// Gives its URL. A schema is much quicker to make than a database.
    pub fn new_database(&self) -> String {
        let schema = format!("herd_{:x}", rand::random::<u64>());
        Session::open(&self.url).run(&format!("CREATE SCHEMA {schema}"));
        format!("{}?options=-csearch_path%3D{schema}", self.url)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // This closes its input first.
        self.script.wait().unwrap();
    }
}

pub struct Session {
    connection: PgConnection,
    runtime: Runtime,
}

impl Session {
    pub fn open(url: &str) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        Self { connection: runtime.block_on(PgConnection::connect(url)).unwrap(), runtime }
    }

    pub fn run(&mut self, statements: &str) {
        self.runtime
            .block_on(sqlx::raw_sql(AssertSqlSafe(statements)).execute(&mut self.connection))
            .unwrap();
    }
}

/// The test knows that the last leader is dead, so the next need not wait for its lease.
pub fn forget_leader(url: &str) {
    Session::open(url)
        .run("DO $$ BEGIN UPDATE leader SET holder = ''; EXCEPTION WHEN undefined_table THEN END $$");
}

/// Runs a test's statements, with the bits of SQLite that they use.
pub fn as_on_sqlite(url: &str, statements: &str) -> Session {
    let mut session = Session::open(url);
    for kind in ["text", "integer"] {
        session.run(&format!(
            "CREATE OR REPLACE FUNCTION json_set(doc text, path text, value {kind}) RETURNS text
             RETURN jsonb_set(doc::jsonb, string_to_array(substr(path, 3), '.'), to_jsonb(value))::text"
        ));
    }
    session.run(
        &statements
            .replace("BEGIN IMMEDIATE", "BEGIN; LOCK settings, node_groups IN EXCLUSIVE MODE")
            .replace("char(", "chr("),
    );
    session
}

/// A way to the server that can be cut. Nothing gets through then, not even that a connection has closed.
pub struct Cable {
    pub url: String,
    is_cut: Arc<AtomicBool>,
}

impl Cable {
    pub fn to(url: &str) -> Self {
        let (mut url, listener) = (url::Url::parse(url).unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
        let (port, is_cut) = (url.port().unwrap(), Arc::new(AtomicBool::new(false)));
        url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
        let cable = Self { url: url.into(), is_cut: is_cut.clone() };
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let Ok(far) = TcpStream::connect(("127.0.0.1", port)) else { continue };
                for (from, to) in [(near.try_clone().unwrap(), far.try_clone().unwrap()), (far, near)] {
                    let is_cut = is_cut.clone();
                    thread::spawn(move || carry(from, to, &is_cut));
                }
            }
        });
        cable
    }

    pub fn set_cut(&self, is_cut: bool) {
        self.is_cut.store(is_cut, Relaxed);
    }
}

/// What was held back arrives late.
fn carry(mut from: TcpStream, mut to: TcpStream, is_cut: &AtomicBool) {
    let mut buffer = [0; 16 * 1024];
    to.set_nodelay(true).ok();
    loop {
        let length = from.read(&mut buffer).unwrap_or(0);
        while is_cut.load(Relaxed) {
            thread::sleep(Duration::from_millis(20));
        }
        if length == 0 || to.write_all(&buffer[..length]).is_err() {
            to.shutdown(std::net::Shutdown::Both).ok();
            return;
        }
    }
}

//! Events that are sent to receivers on loopback.

use std::{
    collections::HashMap,
    fs,
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    sync::{Arc, Mutex},
};

use crate::support::*;

const MARKUP: &str = r#"<b>"x" & <!channel> *'y'* \"#;

#[derive(Clone, Debug)]
struct Post {
    path: String,
    headers: HashMap<String, String>,
    body: String,
}

#[derive(Clone)]
struct Receiver {
    url: String,
    /// The status to answer with, and the posts that got 200.
    state: Arc<Mutex<(u16, Vec<Post>)>>,
}

impl Receiver {
    fn start(status: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let receiver = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            state: Arc::new(Mutex::new((status, vec![]))),
        };
        let state = receiver.state.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten().map(BufReader::new) {
                let head: Vec<_> = stream
                    .by_ref()
                    .lines()
                    .map_while(Result::ok)
                    .take_while(|line| !line.is_empty())
                    .collect();
                let headers = head.iter().filter_map(|line| line.split_once(": "));
                let headers: HashMap<_, _> =
                    headers.map(|(name, value)| (name.to_lowercase(), value.to_owned())).collect();
                let mut body = String::new();
                stream
                    .by_ref()
                    .take(headers["content-length"].parse().unwrap())
                    .read_to_string(&mut body)
                    .unwrap();
                let (status, posts) = &mut *state.lock().unwrap();
                posts.extend((*status == 200).then(|| Post {
                    path: head[0].split(' ').nth(1).unwrap().into(),
                    headers,
                    body,
                }));
                write!(
                    stream.get_mut(),
                    "HTTP/1.1 {status} X\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
                )
                .ok();
            }
        });
        receiver
    }

    fn post(&self, path: &str, words: &str) -> Post {
        eventually(&format!("{words} at {path}"), || {
            self.state
                .lock()
                .unwrap()
                .1
                .iter()
                .find(|post| post.path == path && post.body.contains(words))
                .cloned()
        })
    }

    fn json(&self, path: &str, words: &str) -> Value {
        serde_json::from_str(&self.post(path, words).body).unwrap()
    }
}

#[test]
fn a_failed_join_arrives_with_its_cause_its_cure_and_its_log_as_text() {
    let receiver = Receiver::start(200);
    let tables = ["json", "slack", "ntfy"].map(|it| {
        format!("[[notify]]\nurl = '{}/{it}'\nformat = '{it}'\non = ['JoinFailed']\n", receiver.url)
    });
    let zone = sim_zone("a", "fail = 'join'");
    let herd = Herd::start(&format!(
        "public_url = 'https://example.org/herd/'\n{SIMULATED}{zone}{}",
        tables.concat()
    ));
    herd.create("web", json!({"minSize": 1, "image": MARKUP}));
    let vm = herd.failed_vm("web");
    let (failure, link) = (&vm["failure"], format!("https://example.org/herd/vms/{}", name(&vm)));

    let json = receiver.json("/json", "web");
    assert_eq!(
        [&json["message"], &json["cure"], &json["link"]],
        [&failure["message"], &failure["hint"], &json!(link)]
    );
    assert!(text(&json["log"]).contains(MARKUP));
    let slack = receiver.json("/slack", "web");
    assert!(
        text(&slack["text"]).contains(r#"&lt;b&gt;"x" &amp; &lt;!channel&gt; *'y'* \"#)
            && slack["mrkdwn"] == false
    );
    let ntfy = receiver.post("/ntfy", MARKUP);
    assert_eq!(
        [&ntfy.headers["title"], &ntfy.headers["click"]],
        [&format!("{} in group web", text(&failure["code"])), &link]
    );
}

#[test]
fn a_halted_roll_and_an_unreachable_zone_arrive_and_repeats_are_folded() {
    let (receiver, herd) = (Receiver::start(200), Herd::simulated(""));
    herd.create("web", json!({"minSize": 1}));
    herd.settled("web", 1);
    let more = format!(
        "[timeouts]\nbackoff = '50ms'\nmax_backoff = '50ms'\n[[notify]]\nurl = '{}/all'\nrepeat_interval = '3s'",
        receiver.url
    );
    herd.configure(&format!("{SIMULATED}{}{}{more}", sim_zone("a", "fail = 'launch'"), sim_zone("b", "")));
    herd.post("/config/reload");
    herd.cli("roll web --all", "").unwrap();
    assert!(text(&receiver.json("/all", "RollHalted")["cure"]).contains("hypervisor"));
    assert!(receiver.json("/all", "more times")["count"].as_u64() > Some(1));
    fs::remove_dir_all(herd.path("data/sim/b")).unwrap();
    assert!(text(&receiver.json("/all", "in zone b")["link"]).ends_with("/zones#zone-b"));
}

#[test]
fn a_dead_receiver_delays_nothing_is_shown_and_catches_up() {
    let (alive, dead, silent) =
        (Receiver::start(200), Receiver::start(503), TcpListener::bind("127.0.0.1:0").unwrap());
    let urls = [format!("http://{}/s3cret", silent.local_addr().unwrap()), format!("{}/in", alive.url)];
    let tables = urls.map(|url| format!("[[notify]]\nurl = '{url}'\non = ['Ready']\n")).concat();
    let mut herd = Herd::prepare(&format!(
        "{SIMULATED}{}{tables}[[notify]]\nurl_file = 'url'\non = ['Ready']",
        sim_zone("a", "")
    ));
    fs::write(herd.path("url"), format!("\u{feff}{}/s3cret\r\n", dead.url)).unwrap();
    herd.run();
    herd.create("web", json!({"minSize": 1}));
    alive.post("/in", "Ready");
    let shown = || condition(&herd.get("/cluster")["conditions"], "NotificationsDelivered").to_string();
    until("the failure to show", || shown().contains("503") && herd.has_event("NotificationFailed"));
    assert!(
        herd.page("/").contains("cannot notify")
            && herd.page("/metrics").contains("\nnodeherd_notifications_failing 1")
    );
    assert!(![shown(), herd.log()].concat().contains("s3cret"));
    dead.state.lock().unwrap().0 = 200;
    dead.post("/s3cret", "Ready");
    until("that failure to go", || !shown().contains("503"));
}

#[test]
fn a_faulty_receiver_is_refused_without_its_url() {
    let herd = Herd::prepare(&format!(
        "{SIMULATED}{}[[notify]]\nurl = 'hooks.example/s3cret'\non = ['JoinFaild']",
        sim_zone("a", "")
    ));
    let refusal = herd.refused_start();
    assert!(
        refusal.contains("notify[0].url: must be")
            && refusal.contains("`JoinFailed`?")
            && !refusal.contains("s3cret"),
        "{refusal}"
    );
}

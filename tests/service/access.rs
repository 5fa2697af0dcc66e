use std::{fs, os::unix::fs::PermissionsExt};

use crate::support::*;

#[test]
fn each_role_may_do_only_its_share() {
    let herd = Herd::simulated("");
    herd.create("web", json!({"cloudInit": "password: hunter2"}));
    let (viewer, scaler) = (herd.token("viewer"), herd.token("scaler"));
    let status = |token: &str, method, path, body: Value| {
        herd.request_as(token, method, path).json(&body).reply().status
    };
    for (method, path, body, expected) in [
        ("GET", "/node-groups", json!({}), [401, 200, 200]),
        ("PUT", "/node-groups/web/size", json!({"size": 1}), [401, 403, 200]),
        ("PUT", "/node-groups/web/size?force=true", json!({"size": 0}), [401, 403, 403]),
        ("PATCH", "/node-groups/web", json!({"maxSize": 1}), [401, 403, 403]),
        ("DELETE", "/node-groups/web", json!({}), [401, 403, 403]),
        ("GET", "/tokens", json!({}), [401, 403, 403]),
        ("POST", "/tokens", json!({"name": "mine", "role": "admin"}), [401, 403, 403]),
    ] {
        assert_eq!(
            ["wrong", &viewer, &scaler].map(|token| status(token, method, path, body.clone())),
            expected,
            "{method} {path}"
        );
    }
    assert_eq!(herd.get("/node-groups/web")["cloudInit"], "password: hunter2");
    for path in ["/node-groups", "/node-groups/web", "/events"] {
        assert!(!herd.request_as(&scaler, "GET", path).reply().text.contains("hunter2"), "{path}");
    }
    let exported = herd.request_as(&viewer, "GET", "/node-groups/web").reply().ok();
    assert_eq!(herd.send("PUT", "/node-groups/web", exported).faults(), ["cloudInit Required"]);
    herd.request("DELETE", "/tokens/viewer").reply().ok();
    herd.request_as(&viewer, "GET", "/zones").reply().problem(401, "Unauthorized");
}

#[test]
fn the_first_start_writes_a_private_token_and_stores_only_its_hash() {
    let mut herd = Herd::prepare(&format!("{SIMULATED}{}", sim_zone("a", "")));
    herd.environment.clear();
    herd.run();
    let token = fs::read_to_string(herd.path("data/admin-token")).unwrap().trim().to_owned();
    herd.stop();
    herd.run();
    assert_eq!(herd.request_as(&token, "GET", "/tokens").reply().ok()["items"].as_array().unwrap().len(), 1);
    herd.stop();
    for file in ["data/admin-token", "data/nodeherd.db"] {
        assert_eq!(fs::metadata(herd.path(file)).unwrap().permissions().mode() & 0o777, 0o600);
    }
    let database = fs::read(herd.path("data/nodeherd.db")).unwrap();
    assert!(!String::from_utf8_lossy(&database).contains(&token) && !herd.log().contains(&token));
}

#[test]
fn tls_is_served_from_pem_files() {
    let mut herd = Herd::prepare(&format!(
        "[tls]\ncert_file = 'cert.pem'\nkey_file = 'key.pem'\n{SIMULATED}{}",
        sim_zone("a", "")
    ));
    assert!(herd.refused_start().contains("tls.cert_file"));
    let pair = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    fs::write(herd.path("cert.pem"), pair.cert.pem()).unwrap();
    fs::write(herd.path("key.pem"), pair.signing_key.serialize_pem()).unwrap();
    herd.run();
    let trusting =
        client().tls_certs_only([reqwest::Certificate::from_der(pair.cert.der()).unwrap()]).build().unwrap();
    let signed_in = trusting.post(format!("{}/sign-in", herd.url)).form(&[("token", TOKEN)]).reply();
    assert!(herd.url.starts_with("https://") && signed_in.header("set-cookie").contains("Secure"));
}

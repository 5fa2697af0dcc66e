use crate::support::*;

fn cookie(reply: &Reply) -> String {
    assert_eq!(reply.status, 303, "{}", reply.text);
    reply.header("set-cookie").split(';').next().unwrap().into()
}

fn csrf(page: &str) -> &str {
    page.split("name=\"csrf\" value=\"").nth(1).unwrap().split('"').next().unwrap()
}

#[test]
fn a_session_needs_its_csrf_token_to_change_anything() {
    let herd = Herd::simulated("");
    herd.create("web", json!({}));
    assert_eq!(
        herd.anonymous("GET", "/groups/web").reply().header("location"),
        "../sign-in?next=%2Fgroups%2Fweb"
    );
    assert_eq!(herd.anonymous("POST", "/sign-in").form(&[("token", "wrong")]).reply().status, 401);
    let signed_in =
        herd.anonymous("POST", "/sign-in").form(&[("token", TOKEN), ("next", "/groups/web")]).reply();
    assert_eq!(signed_in.header("location"), "./groups/web");
    assert!(signed_in.header("set-cookie").contains("HttpOnly"));
    let session = |method, path| herd.anonymous(method, path).header("Cookie", cookie(&signed_in));

    let page = session("GET", "/groups/web").reply().text;
    assert_eq!(session("POST", "/groups/web/scale").form(&[("size", "3")]).reply().status, 403);
    assert_eq!(
        session("POST", "/groups/web/scale").form(&[("size", "2"), ("csrf", csrf(&page))]).reply().status,
        303
    );
    assert_eq!(herd.target("web"), 2);
    session("GET", "/api/v1/zones").reply().problem(401, "Unauthorized");
    session("POST", "/sign-out").form(&[("csrf", csrf(&page))]).reply();
    assert_eq!(session("GET", "/").reply().status, 303);
}

#[test]
fn signing_in_neither_starts_nor_ends_on_another_site() {
    let herd = Herd::simulated("");
    let sign_in = |next| herd.anonymous("POST", "/sign-in").form(&[("token", TOKEN), ("next", next)]);
    assert_eq!(sign_in("/").header("Sec-Fetch-Site", "cross-site").reply().status, 403);
    for next in ["//example.org", "https://example.org", "/\\example.org"] {
        let target =
            url::Url::parse(&herd.url).unwrap().join(sign_in(next).reply().header("location")).unwrap();
        assert_eq!(target.host_str(), Some("127.0.0.1"), "{next}");
    }
}

#[test]
fn a_sign_in_link_works_once() {
    let herd = Herd::simulated("");
    let path = text(&herd.post("/sign-in-links")["path"]);
    let session = cookie(&herd.anonymous("GET", &path).reply());
    assert_eq!(herd.anonymous("GET", "/").header("Cookie", session).reply().status, 200);
    assert_eq!(herd.anonymous("GET", &path).reply().status, 401);
}

#[test]
fn the_demo_says_what_it_is_and_shows_a_failure() {
    let mut herd = Herd::prepare("");
    herd.run_with(&["demo", "--listen", "127.0.0.1:0"]);
    let failed = herd.failed_vm("gpu");
    let vm_page = herd.page(&format!("/vms/{}", name(&failed)));
    assert!(vm_page.contains("KubeletExited") && vm_page.contains("set to fail every join"));
    for page in [vm_page, herd.page("/"), herd.page("/groups/web"), herd.page("/sign-in")] {
        assert!(page.contains("Demo: zones and cluster are simulated"));
    }
    herd.stop();
}

#[test]
fn markup_in_a_request_stays_text() {
    let herd = Herd::simulated("");
    let reply = herd.anonymous("GET", "/vms/%3Cscript%3E").bearer_auth(TOKEN).reply();
    assert_eq!(reply.status, 404);
    assert!(reply.text.contains("&#60;script&#62;"), "{}", reply.text);
}

#[test]
fn only_its_own_page_signs_out_without_the_csrf_token() {
    let herd = Herd::simulated("");
    let session = cookie(&herd.anonymous("POST", "/sign-in").form(&[("token", TOKEN)]).reply());
    let send = |method, path| herd.anonymous(method, path).header("Cookie", &session);
    assert_eq!(send("POST", "/sign-out").reply().status, 403);
    for (header, value) in [("Sec-Fetch-Site", "same-site"), ("Origin", "http://127.0.0.1:1")] {
        assert_eq!(send("POST", "/sign-out").header(header, value).reply().status, 403);
    }
    assert_eq!(send("GET", "/").reply().status, 200);
    assert_eq!(send("POST", "/sign-out").header("Origin", &herd.url).reply().status, 303);
    assert_eq!(send("GET", "/").reply().status, 303);
}

#[test]
fn the_explain_form_takes_as_much_as_the_api() {
    let herd = Herd::simulated("");
    let page = herd.page("/explain");
    let ask = |bytes: usize| {
        let pod = "{apiVersion: v1, kind: Pod, metadata: {name: big}, spec: {containers: [{name: a}]}}\n#";
        let manifest = format!("{pod}{}", "a&".repeat((bytes - pod.len()).div_ceil(2)));
        let form = [("csrf", csrf(&page)), ("manifest", &manifest[..bytes])];
        herd.anonymous("POST", "/explain").bearer_auth(TOKEN).form(&form).reply().status
    };
    assert_eq!([ask(8 << 20), ask((8 << 20) + 1)], [200, 413]);
}

#[test]
fn the_command_line_calls_no_broken_zone_and_no_zoneless_group_ok() {
    let mut herd = Herd::simulated(&sim_zone("c", "fail = 'join'"));
    herd.create("lost", json!({"zones": ["b"]}));
    herd.create("pool", json!({"zones": ["c"], "warmPool": 1}));
    herd.failed_vm("pool");
    assert!(herd.cli("get zones", "").unwrap().contains("JoinsFailing: its latest VM, of group pool"));
    herd.stop();
    herd.configure(&format!("{SIMULATED}{}", sim_zone("c", "")));
    herd.run();
    until("the group to say so", || herd.cli("get groups lost", "").unwrap().contains("NoZone"));
    let mended = herd.patch("lost", json!({"zones": ["c"]}));
    assert!(condition(&mended["status"]["conditions"], "ZonesConfigured").is_null());
}

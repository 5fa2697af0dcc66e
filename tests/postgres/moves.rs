use crate::support::{postgres::SHARED, *};

#[test]
fn the_data_of_every_release_moves_to_postgres_and_back_whole() {
    for mut herd in releases::all() {
        let (url, machines) = (SHARED.new_database(), herd.machines());
        herd.use_database(&url);
        for said in [herd.refused_start(), herd.cli("doctor", "").unwrap_err()] {
            assert!(said.contains("run `nodeherd migrate --to postgres`"), "{said}");
        }
        assert!(herd.cli("migrate --to postgres", "").unwrap().contains("each read back and compared"));
        let again = herd.cli("migrate --to postgres", "").unwrap();
        assert!(
            again.contains("is in PostgreSQL at 127.0.0.1:") && again.contains("/postgres already."),
            "{again}"
        );
        herd.use_sqlite();
        assert!(herd.refused_start().contains("moved this installation to PostgreSQL"));

        herd.use_database(&url);
        herd.run();
        releases::assert_whole(&herd);
        let viewer =
            text(&herd.send("POST", "/tokens", json!({"name": "zz-later", "role": "viewer"})).ok()["token"]);
        let last_event = herd.list("/events?limit=1")[0]["id"].as_i64();
        let mut other = Herd::prepare(&format!("{SIMULATED}{}", sim_zone("a", "")));
        other.use_database(&url);
        assert!(
            other.cli("migrate --to sqlite", "").unwrap_err().contains("stop it and every standby first")
        );
        herd.stop();

        herd.cli("migrate --to sqlite", "").unwrap();
        assert!(other.cli("migrate --to sqlite", "").unwrap_err().contains("was moved to SQLite at "));
        assert!(other.refused_start().contains("moved this installation to SQLite"));
        assert!(herd.refused_start().contains("or remove [database]"));
        herd.use_sqlite();
        herd.run();
        releases::assert_whole(&herd);
        let events = herd.request_as(&viewer, "GET", "/events?limit=1").reply().ok();
        assert!(events["items"][0]["id"].as_i64() > last_event);
        herd.holds_for_passes("no machine is replaced", || herd.machines() == machines);
    }
}

#[test]
fn another_installation_is_not_overwritten_and_a_backup_fits_either_store() {
    let odd = json!({"minSize": 1, "cloudInit": "#!/bin/sh\n# \u{0} \\u0000 é 😀\n"});
    let [mut file, mut shared] =
        [(); 2].map(|()| Herd::prepare(&format!("{SIMULATED}{}", sim_zone("a", ""))));
    let url = SHARED.new_database();
    file.use_sqlite();
    shared.use_database(&url);
    for (herd, name) in [(&mut file, "from-file"), (&mut shared, "from-server")] {
        herd.run();
        herd.create(name, odd.clone());
        herd.settled(name, 1);
        herd.request("GET", "/node-groups/a%00b").reply().problem(404, "NodeGroupNotFound");
        herd.cli("backup copy.db", "").unwrap();
        herd.stop();
    }
    file.use_database(&url);
    for place in ["postgres", "sqlite"] {
        assert!(
            file.cli(&format!("migrate --to {place}"), "")
                .unwrap_err()
                .contains("has an installation with groups")
        );
    }
    file.use_sqlite();

    let (of_file, of_server) = (file.path("copy.db"), shared.path("copy.db"));
    for (herd, backup, name) in [(&mut file, of_server, "from-server"), (&mut shared, of_file, "from-file")] {
        assert!(herd.cli(&format!("restore {}", backup.display()), "").unwrap().contains("replaced-"));
        // Its zone is the other one's folder.
        let folder = backup.with_file_name("data/sim/a");
        herd.configure(&format!("{SIMULATED}{}", sim_zone("a", &format!("dir = '{}'", folder.display()))));
        herd.run();
        let groups = herd.list("/node-groups");
        assert_eq!((names(&groups), &groups[0]["cloudInit"]), (vec![name.to_owned()], &odd["cloudInit"]));
        assert_eq!(groups[0]["status"]["paused"], true);
    }
}

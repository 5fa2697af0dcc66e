//! What the reconciler relies on in every provider.

use std::time::Duration;

use nodeherd::internals::{
    model::*,
    provider::{Launch, Provider},
};

pub const INSTALLATION: &str = "bcdfgh";

pub fn launch(image: &str) -> Launch {
    Launch {
        name: VmName::generate(&"conform".into(), &INSTALLATION.into(), rand::random()),
        machine: MachineType {
            cpus: 1,
            memory: Bytes::from_mib(256),
            disk: Bytes::from_mib(4096),
            hetzner: Some(HetznerSize { server_type: "cpx22".into() }),
            ..MachineType::default()
        },
        image: Some(image.into()),
        image_file: None,
        host: None,
        closed_hosts: Default::default(),
        static_address: None,
        mounts: Vec::new(),
        placement: Placement::Any,
        user_data: "#cloud-config\n{}\n".into(),
        registration: Registration::default(),
    }
}

/// `plant` makes someone else's running machine. `trace` describes all that exists under a name, without the provider.
pub async fn check(
    provider: &dyn Provider,
    image: &str,
    plant: impl Fn(&str),
    trace: impl Fn(&str) -> Option<String>,
) {
    let identity = provider.list().await.unwrap().identity;
    lives_and_leaves_nothing(provider, &launch(image), &trace).await;
    for milliseconds in [0, 5, 40, 150, 400] {
        recovers_from_a_cut(provider, &launch(image), Duration::from_millis(milliseconds), &trace).await;
    }
    leaves_others_alone(provider, image, &plant, &trace).await;
    let inventory = provider.list().await.unwrap();
    assert_eq!((inventory.identity, inventory.machines.len()), (identity, 0));
}

async fn power(provider: &dyn Provider, name: &VmName) -> Option<Power> {
    Some(provider.list().await.unwrap().machines.get(name)?.power)
}

/// Each call is made twice, as after a crash.
async fn lives_and_leaves_nothing(
    provider: &dyn Provider,
    launch: &Launch,
    trace: &impl Fn(&str) -> Option<String>,
) {
    let name = &launch.name;
    for (call, expected) in [
        ("launch", Some(Power::Running)),
        ("power off", Some(Power::Off)),
        ("shut down", Some(Power::Off)),
        ("start", Some(Power::Running)),
        ("park", Some(Power::Off)),
        ("shut down", Some(Power::Off)),
        ("start", Some(Power::Running)),
        ("park", Some(Power::Off)),
        ("delete", None),
        ("shut down", None),
        ("power off", None),
    ] {
        for _ in 0..2 {
            let result = match call {
                "launch" => provider.launch(launch).await,
                "power off" => provider.power_off(name).await,
                "shut down" => provider.shut_down(name).await,
                "park" => provider.park(name).await,
                "start" => provider.start(name).await,
                _ => provider.delete(name).await,
            };
            assert_eq!(result, Ok(()), "{call}");
            provider.guest_log(name).await.unwrap();
            assert_eq!(power(provider, name).await, expected, "after {call}");
            assert_eq!(trace(name.as_str()).is_some(), expected.is_some(), "after {call}");
        }
    }
    for result in [provider.start(name).await, provider.park(name).await] {
        assert_eq!(result.unwrap_err().code, FailureCode::VmVanished);
    }
}

async fn recovers_from_a_cut(
    provider: &dyn Provider,
    launch: &Launch,
    after: Duration,
    trace: &impl Fn(&str) -> Option<String>,
) {
    tokio::time::timeout(after, provider.launch(launch)).await.ok();
    assert_eq!(provider.launch(launch).await, Ok(()), "cut after {after:?}");
    assert_eq!(power(provider, &launch.name).await, Some(Power::Running));
    provider.delete(&launch.name).await.unwrap();
    assert_eq!(trace(launch.name.as_str()), None, "cut after {after:?}");
}

async fn leaves_others_alone(
    provider: &dyn Provider,
    image: &str,
    plant: &impl Fn(&str),
    trace: &impl Fn(&str) -> Option<String>,
) {
    for name in ["conform-bcdfgj-22222222", "conform-bcdfgh-22222222-copy"].map(VmName::from) {
        plant(name.as_str());
        let before = trace(name.as_str()).expect("it was planted");
        assert_eq!(power(provider, &name).await, None);
        for result in [
            provider.launch(&Launch { name: name.clone(), ..launch(image) }).await,
            provider.shut_down(&name).await,
            provider.power_off(&name).await,
            provider.start(&name).await,
            provider.park(&name).await,
            provider.delete(&name).await,
            provider.guest_log(&name).await.map(drop),
        ] {
            assert_eq!(result.unwrap_err().code, FailureCode::NameTaken);
        }
        assert_eq!(trace(name.as_str()), Some(before));
    }
}

/// `ours` is of [`INSTALLATION`]. `theirs` is of another one, on the same host.
pub async fn check_adoption(ours: &dyn Provider, theirs: &dyn Provider, image: &str) {
    let launch = launch(image);
    let name = &launch.name;
    ours.launch(&launch).await.unwrap();
    let seen = theirs.list().await.unwrap();
    assert!(seen.foreign.contains_key(name) && !seen.machines.contains_key(name));
    assert_eq!(theirs.delete(name).await.unwrap_err().code, FailureCode::NameTaken);
    theirs.adopt(name);
    theirs.power_off(name).await.unwrap();
    assert_eq!(power(ours, name).await, Some(Power::Off));
    theirs.delete(name).await.unwrap();
    assert_eq!(power(ours, name).await, None);
}

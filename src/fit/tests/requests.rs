use serde_json::{Value, json};

use super::pod;

fn container(cpu: &str) -> Value {
    json!({"name": "a", "resources": {"requests": {"cpu": cpu}}})
}

#[test]
fn a_pod_requests_its_peak_and_its_overhead() {
    let mut sidecar = container("200m");
    sidecar["restartPolicy"] = "Always".into();
    for (spec, millicores) in [
        (json!({"containers": [container("100m"), container("0.25")]}), 350),
        (json!({"initContainers": [container("50m")]}), 100),
        (json!({"initContainers": [container("500m"), container("400m")]}), 500),
        (json!({"initContainers": [sidecar]}), 300),
        (json!({"initContainers": [sidecar, container("500m")]}), 700),
        (json!({"initContainers": [container("500m"), sidecar]}), 500),
        (json!({"overhead": {"cpu": "10m"}}), 110),
    ] {
        assert_eq!(pod("100m", spec.clone()).requests.millicores(), millicores, "{spec}");
    }
}

#[test]
fn pods_that_no_filter_tells_apart_have_one_shape() {
    assert_eq!(
        pod("0.1", json!({"serviceAccountName": "a"})),
        pod("100m", json!({"serviceAccountName": "b"}))
    );
    assert_ne!(pod("100m", json!({})), pod("101m", json!({})));
}

//! The demo's zones, groups and pods.

use serde_json::json;

use crate::{
    model::{Caller, Role},
    service::{Request, Resize, Service},
};

pub const CONFIG: &str = include_str!("demo.toml");
pub const SAMPLE_PODS: &[&str] = &["web", "cache"];

pub async fn create_groups(service: &Service) -> anyhow::Result<()> {
    let request = Request::by(Caller::internal("demo", Role::Admin));
    let gpu_taint = json!({"key": "gpu", "value": "yes", "effect": "NoSchedule"});
    for (size, definition) in [
        (
            4,
            json!({"name": "web", "machineType": "small", "zones": ["rack1", "rack2"], "minSize": 2, "maxSize": 20, "warmPool": 2,
                "schedules": [{"name": "office", "cron": "0 8 * * mon-fri", "for": "10h", "timeZone": "Europe/Berlin", "minSize": 3}],
                "maxAge": "6d", "disruption": {"budget": "25%"}}),
        ),
        (
            2,
            json!({"name": "ci", "machineType": "large", "zones": ["rack2"], "maxSize": 8, "scaledBy": "pendingPods", "minSize": 1, "labels": {"role": "ci"}}),
        ),
        (
            1,
            json!({"name": "gpu", "machineType": "gpu", "zones": ["basement"], "maxSize": 2, "taints": [gpu_taint]}),
        ),
        (
            0,
            json!({"name": super::apps::GROUP, "machineType": "small", "zones": ["rack1"], "maxSize": 10, "scaledBy": "pendingPods",
                "sizing": {"cpus": {"min": 1, "max": 8}, "memory": {"min": "1Gi", "max": "32Gi"}}, "scaleDown": {"after": "1m"}}),
        ),
    ] {
        let group = service.create_group(&request, definition).await?;
        if size > 0 {
            service.resize(&request, group.name(), Resize::To(size)).await?;
        }
    }
    Ok(())
}

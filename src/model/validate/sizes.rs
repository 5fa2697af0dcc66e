//! The bounds that a definition may set on a group's size. `service/sizing.rs` holds each new target to them.

use crate::model::{FaultType::*, Fields, MAX_WARM_POOL, Policy};

/// Ten times what Kubernetes supports in one cluster.
pub const MAX_GROUP_SIZE: u32 = 50_000;

pub(super) fn read_sizes(fields: &mut Fields, policy: &Policy) -> Option<(u32, u32)> {
    let default_min = (!fields.has("minSize")).then_some(0);
    let min = fields.optional::<u32>("minSize").or(default_min);
    let max = fields.required::<u32>("maxSize")?;
    if max > MAX_GROUP_SIZE {
        fields.fault("maxSize", Invalid, format!("must be at most {MAX_GROUP_SIZE}"));
    }
    let min = min?;
    if min > max {
        fields.fault("minSize", Invalid, format!("must be at most maxSize, which is {max}"));
    } else if min == 0 && max > 0 && !policy.allow_scale_to_zero {
        fields.fault("minSize", Forbidden, "must be at least 1, because policy.allow_scale_to_zero is false");
    }
    Some((min, max))
}

pub(super) fn read_warm_pool(fields: &mut Fields) -> u32 {
    let size = fields.optional("warmPool").unwrap_or(0);
    if size > MAX_WARM_POOL {
        fields.fault("warmPool", Invalid, format!("must be at most {MAX_WARM_POOL}"));
    }
    size
}

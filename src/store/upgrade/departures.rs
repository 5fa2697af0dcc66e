//! Turns the fields in which formats 1 to 3 spread a VM's departure into one record.
//!
//! It works on JSON and spells every name out, so that no later change to a type changes what it writes.

use std::collections::HashMap;

use serde_json::{Map, Value, json};

/// What a VM's new record needs from its group's old one, and from those of the other VMs.
#[derive(Default)]
pub(super) struct GroupContext {
    is_deleting: bool,
    /// The old nodes of a consolidation that have yet to be drained, each with its successor.
    consolidated: HashMap<String, Value>,
    /// The successors of a roll or a repair, by the name of the VM that each is for.
    successors: HashMap<String, Value>,
}

/// The fields that have been taken out of a VM's old record.
struct Old(Value);

fn take(record: &mut Value, key: &str) -> Value {
    record.as_object_mut().and_then(|fields| fields.shift_remove(key)).unwrap_or_default()
}

fn without_nulls(record: Value) -> Value {
    let Value::Object(mut fields) = record else { return record };
    fields.retain(|_, value| !value.is_null());
    fields.into()
}

impl GroupContext {
    /// Also upgrades the group's record.
    pub fn take<'a>(group: &mut Value, vms: impl Iterator<Item = &'a Value> + Clone) -> Self {
        take(group, "removals_asked");
        let consolidation = take(group, "consolidation");
        // An old node that has since been deleted or stopped has another departure, and hands no place over.
        let goes = |vm: &&Value| {
            let is_listed = consolidation["goes"].as_array().is_some_and(|goes| goes.contains(&vm["name"]));
            is_listed && vm["removal"].is_null() && vm["stop"].is_null()
        };
        let old_nodes = vms.clone().filter(goes).filter_map(|vm| vm["name"].as_str());
        let consolidated: HashMap<_, _> =
            old_nodes.map(|name| (name.into(), consolidation["comes"].clone())).collect();
        // The successor used to enter the target with the first old node that was drained, and now does with the last.
        if consolidation["is_surge"] == false && !consolidated.is_empty() {
            group["target"] = group["target"].as_u64().unwrap_or_default().saturating_sub(1).into();
        }
        let link = |vm: &Value| Some((vm["wanted_size"]["succeeds"].as_str()?.into(), vm["name"].clone()));
        let successors = vms.filter(|vm| vm["removal"].is_null()).filter_map(link).collect();
        Self { is_deleting: group["deleting"] == true, consolidated, successors }
    }

    pub fn upgrade(&self, vm: &mut Value) {
        let keys = [
            "awaits_peers",
            "awaits_turn",
            "cordoned_by_stop",
            "finishing_since",
            "holds_place",
            "is_consolidated",
            "is_expired",
            "is_on_drained_host",
            "is_outside_zones",
            "is_restarting",
            "kept",
            "reclaim",
            "removal",
            "renewed_at",
            "replace",
            "reprieve",
            "skips_keeping",
            "spare",
            "stop",
            "wanted_at",
            "wanted_host",
            "wanted_size",
            "wanted_zone",
        ];
        let mut old = Old(Value::Object(
            keys.into_iter().map(|key| (key.into(), take(vm, key))).collect::<Map<_, _>>(),
        ));
        take(&mut old.0["wanted_size"], "succeeds");
        if let Some(departure) = self.departure(&old, vm) {
            vm["departure"] = without_nulls(departure);
        }
        vm["proposals"] = json!(Vec::from_iter(old.proposal()));
        vm["exemptions"] = old.exemptions();
        vm["request"] = old.request();
        vm["owns_cordon"] = old.is("cordoned_by_stop").into();
        vm["warm"] = old.0["spare"].take();
        let image_build = take(vm, "image_build");
        if vm["build"].is_object() && image_build.is_object() {
            vm["build"]["image_build"] = image_build;
        }
    }

    fn departure(&self, old: &Old, vm: &Value) -> Option<Value> {
        let name = vm["name"].as_str()?;
        let (removal, stop, scale_down) = (&old.0["removal"], &old.0["stop"], &old.0["reclaim"]);
        let consolidation = self.consolidated.get(name);
        let mut departure = json!({"since": vm["phase_since"], "slot": "Occupied"});
        let (cause, stage) = if removal.is_object() {
            departure["slot"] = old.slot().into();
            departure["urgency"] = old.urgency(removal);
            departure["waiting_since"] = old.0["finishing_since"].clone();
            departure["successor"] = json!(self.successors.get(name));
            let stage = removal["stage"].as_str()?;
            (self.cause_of_removal(old, vm), if stage == "Keep" { "KeepForDebugging" } else { stage })
        } else if stop.is_object() {
            departure["urgency"] = old.urgency(stop);
            (if old.is("is_restarting") { "Restarted" } else { "Stopped" }, stop["stage"].as_str()?)
        } else if scale_down.is_object() || consolidation.is_some() {
            departure["waiting_since"] = scale_down["since"].clone();
            departure["successor"] = json!(consolidation);
            let cause = if consolidation.is_some() { "Consolidated" } else { "Unneeded" };
            (cause, scale_down["stage"].as_str().unwrap_or("AwaitSuccessor"))
        } else if old.0["spare"].is_null() {
            departure["waiting_since"] = old.0["finishing_since"].clone();
            departure["successor"] = json!(self.successors.get(name));
            let stage = match (old.0["finishing_since"].is_string(), old.is("awaits_turn")) {
                (true, _) => "Cordoned",
                (false, true) => "Queued",
                (false, false) => "AwaitSuccessor",
            };
            // A node that is still cordoned for a cause that has ended is uncordoned by the next pass.
            (old.proposal().or((stage == "Cordoned").then_some("Edited"))?, stage)
        } else {
            return None;
        };
        departure["cause"] = cause.into();
        departure["stage"] = stage.into();
        Some(departure)
    }

    /// A lower target and a deletion by name left the same record, so both become the latter.
    fn cause_of_removal(&self, old: &Old, vm: &Value) -> &'static str {
        let removal = &old.0["removal"];
        let is_past_machine = matches!(removal["stage"].as_str(), Some("DeleteNode" | "Done"));
        match (removal["off_target"] == true, vm["failure"].is_object()) {
            (false, _) if old.is("skips_keeping") => "ReplacementAsked",
            (_, true) if vm["failure"]["step"].is_null() => "Unhealthy",
            (_, true) => "LaunchFailed",
            _ if old.0["spare"].is_object() => "LeftWarmPool",
            (false, _) => old.proposal().unwrap_or("Edited"),
            _ if is_past_machine && vm["joined"] == true && vm["released_at"].is_null() => "Forgotten",
            _ if self.is_deleting => "GroupDeleted",
            _ if removal["mode"] == "SparePinned" => "Surplus",
            _ => "DeletionAsked",
        }
    }
}

impl Old {
    fn is(&self, flag: &str) -> bool {
        self.0[flag] == true
    }

    fn proposal(&self) -> Option<&'static str> {
        Some(match self.0["replace"].as_str()? {
            "Asked" => "ReplacementAsked",
            "RolledAll" => "RolledAll",
            "Rolled" if self.is("is_expired") => "Expired",
            "Rolled" => "Rolled",
            "ZoneDrained" if self.is("is_on_drained_host") => "HostDrained",
            "ZoneDrained" if self.is("is_outside_zones") => "ZoneRemoved",
            "ZoneDrained" => "ZoneDrained",
            _ => "Edited",
        })
    }

    fn slot(&self) -> &'static str {
        if self.0["removal"]["off_target"] == true {
            "GivenUp"
        } else if self.is("holds_place") {
            "Reserved"
        } else {
            "Refilled"
        }
    }

    /// Only a drain whose time for its pods was over goes on without waiting for them.
    fn urgency(&self, drain: &Value) -> Value {
        match drain["mode"].as_str() {
            Some("Force") => json!("Forced"),
            Some("Evict") if self.0["finishing_since"].is_string() => json!({"Deadline": "0s"}),
            _ => Value::Null,
        }
    }

    fn exemptions(&self) -> Value {
        let causes = [
            ("edit", "Edited"),
            ("zone_drain", "HostDrained"),
            ("zone_drain", "ZoneRemoved"),
            ("zone_drain", "ZoneDrained"),
            ("surplus", "Surplus"),
        ];
        let causes =
            causes.into_iter().filter(|(flag, _)| self.0["kept"][flag] == true).map(|(_, cause)| cause);
        without_nulls(json!({
            "causes": Vec::from_iter(causes),
            "renewed_at": self.0["renewed_at"],
            "scale_down": self.0["reprieve"],
        }))
    }

    fn request(&self) -> Value {
        without_nulls(json!({
            "zone": self.0["wanted_zone"],
            "host": self.0["wanted_host"],
            "size": self.0["wanted_size"],
            "made_at": self.0["wanted_at"],
            "awaits_peers": self.0["awaits_peers"],
            "is_for_consolidation": self.0["is_consolidated"],
        }))
    }
}

#[test]
fn a_consolidation_whose_last_old_node_was_deleted_by_name_lowers_no_target() {
    let consolidation = json!({"goes": ["old"], "comes": "new", "is_surge": false});
    let mut group = json!({"target": 1, "consolidation": consolidation});
    let vms =
        [json!({"name": "old", "removal": {"stage": "Drain", "off_target": true}}), json!({"name": "new"})];
    GroupContext::take(&mut group, vms.iter());
    assert_eq!(group, json!({"target": 1}));
}

#[test]
fn the_build_of_a_fetched_image_becomes_part_of_the_vms_build() {
    let mut vm = json!({"name": "a", "build": {"image": "debian"}, "image_build": {"name": "debian"}});
    GroupContext::default().upgrade(&mut vm);
    assert_eq!(vm["build"], json!({"image": "debian", "image_build": {"name": "debian"}}));
    assert!(vm.get("image_build").is_none());
}

//! What is wrong with a filled form, in the form's own words.

use std::collections::HashSet;

use super::form::{Entries, Field, Kind, STARTING_SIZE, ZONE_SEQUENCE, fields};
use crate::model::{Fault, FaultType, Faults, ZoneName};

/// What would be lost on the way to a definition, where the service could no longer see it.
pub fn of_entries(entries: &Entries, kept_zones: &[ZoneName]) -> Vec<Fault> {
    let mut faults = Faults::default();
    for field in fields().chain([&STARTING_SIZE]) {
        let mut add = |detail: String| faults.add(field.key, FaultType::Invalid, detail);
        let (mut lines, mut seen) = (entries.lines(field.key), HashSet::new());
        match field.kind {
            Kind::Number if lines.any(|line| line.parse::<u32>().is_err()) => {
                add("must be a whole number, 0 or more".into());
            }
            Kind::Pairs => {
                let mut keys = lines.map(|line| line.split('=').next().unwrap_or_default().trim());
                if let Some(key) = keys.find(|key| !seen.insert(*key)) {
                    add(format!("`{key}` is given more than once; keep one of its lines"));
                }
            }
            _ => {}
        }
    }
    faults.check(ZONE_SEQUENCE.key, check_sequence(entries, kept_zones));
    faults.0
}

fn check_sequence(entries: &Entries, kept: &[ZoneName]) -> Result<(), String> {
    let (sequence, ticked) = (entries.zone_sequence(), entries.all("zones").collect::<Vec<_>>());
    if let Some(name) = sequence.iter().find(|name| !ticked.contains(name)) {
        return Err(format!("`{name}` is not among the ticked zones"));
    }
    let is_placed = |zone: &str| sequence.contains(&zone) || kept.iter().any(|kept| kept.as_str() == zone);
    let unplaced: Vec<_> = ticked.into_iter().filter(|zone| !is_placed(zone)).collect();
    if entries.first("zoneOrder") == "ordered" && unplaced.len() > 1 {
        return Err(format!("say in which order these are filled: {}", unplaced.join(", ")));
    }
    Ok(())
}

/// A sentence that names other fields by their labels, and an item of a list by its line.
pub fn in_words(field: &Field, fault: &Fault, entries: &Entries) -> String {
    let path = fault.field.strip_prefix(field.key).unwrap_or_default();
    let (item, part) = path.strip_prefix('[').and_then(|path| path.rsplit_once(']')).unwrap_or_default();
    let is_blank = entries.lines(field.key).next().is_none();
    let detail = match (field.kind, fault.kind) {
        (Kind::Zones, FaultType::Required) => "tick at least one".into(),
        (Kind::Mappings, _)
            if fault.detail.starts_with("invalid type") && path.matches(['[', '.']).count() == 1 =>
        {
            "write it as `{key: value}`".into()
        }
        (Kind::Text | Kind::Number, _)
            if is_blank && (field.key == "name" || fault.detail == "is required") =>
        {
            "fill this in".into()
        }
        (Kind::Mappings | Kind::Document, _) => fault.detail.clone(),
        _ => with_labels(&fault.detail),
    };
    let part = match part.trim_start_matches('.') {
        "hostPath" => "host path",
        "guestPath" => "guest path",
        part => part,
    };
    let line = match field.kind {
        Kind::Pairs => Some(item).filter(|_| !path.is_empty()),
        Kind::Zones => None,
        _ => item.split(']').next().and_then(|index| entries.lines(field.key).nth(index.parse().ok()?)),
    };
    match line {
        Some(line) if part.is_empty() => format!("`{line}`: {detail}"),
        Some(line) if fault.detail == "is required" => format!("`{line}` lacks its {part}"),
        Some(line) => format!("The {part} in `{line}`: {detail}"),
        None => capitalized(&detail),
    }
}

/// Only keys with a capital are replaced, as the others are plain words too. What is quoted was typed, and stays.
fn with_labels(detail: &str) -> String {
    let relabel = |text: &str| {
        let keyed = fields().filter(|field| field.key.contains(char::is_uppercase));
        keyed.fold(text.to_owned(), |text, field| text.replace(field.key, &format!("“{}”", field.label)))
    };
    let parts = detail.split('`').enumerate();
    let parts = parts.map(|(index, part)| if index % 2 == 0 { relabel(part) } else { part.into() });
    parts.collect::<Vec<_>>().join("`")
}

fn capitalized(text: &str) -> String {
    let mut letters = text.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}

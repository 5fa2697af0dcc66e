//! Reads user data and writes it anew, as yaml-cpp does for Multipass: comments and quotes are lost, and tags stay.

use serde_saphyr::granit_parser::{Event, Parser};

enum Node {
    Scalar(String),
    List(Vec<Node>),
    Map(Vec<Node>),
}

pub fn rewrite(text: &str) -> Result<String, String> {
    let mut open: Vec<Vec<Node>> = vec![Vec::new()];
    for event in Parser::new_from_str(text) {
        let node = match event.map_err(|error| error.to_string())?.0 {
            Event::Scalar { value, tag, .. } => {
                let tag = tag.map(|tag| format!("!<{}{}> ", tag.handle(), tag.suffix()));
                Node::Scalar(tag.unwrap_or_default() + &scalar(&value))
            }
            Event::SequenceStart { .. } | Event::MappingStart { .. } => {
                open.push(Vec::new());
                continue;
            }
            Event::SequenceEnd { .. } => Node::List(open.pop().unwrap()),
            Event::MappingEnd { .. } => Node::Map(open.pop().unwrap()),
            Event::DocumentEnd { .. } => break,
            _ => continue,
        };
        open.last_mut().unwrap().push(node);
    }
    let Some(Node::Map(mut entries)) = open.remove(0).pop() else { return Err("it is not a mapping".into()) };
    for entry in entries.chunks_mut(2) {
        if let [Node::Scalar(key), Node::List(items)] = entry {
            let additions = [
                ("users", "default"),
                ("packages", "pollinate"),
                ("ssh_authorized_keys", "ssh-rsa AAAA ubuntu@localhost"),
            ];
            items.extend(
                additions.iter().filter(|(list, _)| list == key).map(|(_, item)| Node::Scalar(scalar(item))),
            );
        }
    }
    Ok(format!("#cloud-config\n{}\n", emit(&Node::Map(entries))))
}

/// Quoted only where the syntax needs it, never to keep a string from reading as a number or a boolean.
fn scalar(value: &str) -> String {
    let is_plain = !["", "~", "null", "Null", "NULL"].contains(&value)
        && value.trim() == value
        && !value.starts_with(['-', '!', '&', '*', '|', '>', '%', '@', '`', '\'', '"'])
        && !value.contains(|c: char| c.is_control() || ",[]{}#:?".contains(c));
    if is_plain { value.into() } else { serde_json::to_string(value).unwrap() }
}

fn emit(node: &Node) -> String {
    match node {
        Node::Scalar(text) => text.clone(),
        Node::List(items) => format!("[{}]", items.iter().map(emit).collect::<Vec<_>>().join(", ")),
        Node::Map(entries) => {
            let entry = |entry: &[Node]| format!("{}: {}", emit(&entry[0]), emit(&entry[1]));
            format!("{{{}}}", entries.chunks(2).map(entry).collect::<Vec<_>>().join(", "))
        }
    }
}

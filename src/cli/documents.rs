//! Reads group definitions from YAML or JSON, and remembers where each field was written.

use std::{collections::HashMap, io::Read, path::Path};

use anyhow::{bail, ensure};
use serde_json::Value;
use serde_saphyr::{
    NonFiniteFloatPolicy,
    granit_parser::{Event, Parser},
};

use crate::model::{RESOURCE_API_VERSION, RESOURCE_KIND, yaml};

const MAX_FILE_BYTES: u64 = 16 * 1024 * 1024;

/// These hold text, however much it may look like a number or a boolean.
const TEXT_FIELDS: [&str; 11] = [
    "name",
    "machineType",
    "zones",
    "labels",
    "taints",
    "startupTaints",
    "kubeletArgs",
    "kubernetesVersion",
    "image",
    "cloudInitSecret",
    "namespace",
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Form {
    Definition,
    /// The body is its `spec`, with its name.
    Resource,
    /// A Kubernetes object of this other kind, such as the Secret beside a resource.
    Other(String),
}

#[derive(Debug)]
pub struct Document {
    pub body: Value,
    pub form: Form,
    /// By a path such as `zones[1]` or `labels[tier]`.
    lines: HashMap<String, usize>,
}

impl Document {
    /// Of the field that a fault names, or of the nearest thing around it.
    pub fn line_of(&self, field: &str) -> usize {
        let around = field.rmatch_indices(['.', '[']).map(|(end, _)| &field[..end]);
        [field]
            .into_iter()
            .chain(around)
            .chain([""])
            .find_map(|path| self.lines.get(path).copied())
            .unwrap_or(1)
    }
}

/// How a value was written. It has the shape of the value, but for aliases.
#[derive(Default)]
struct Source {
    line: usize,
    text: Option<String>,
    /// A list's items, or a mapping's keys and values in turn.
    children: Vec<Source>,
}

impl Source {
    fn field(&self, key: &str) -> Option<(&Source, &Source)> {
        self.children
            .chunks_exact(2)
            .find(|pair| pair[0].text.as_deref() == Some(key))
            .map(|pair| (&pair[0], &pair[1]))
    }
}

/// `-` is standard input.
pub fn read_text(path: &Path) -> anyhow::Result<String> {
    let input: Box<dyn Read> =
        if path == "-" { Box::new(std::io::stdin()) } else { Box::new(std::fs::File::open(path)?) };
    let text = std::io::read_to_string(input.take(MAX_FILE_BYTES + 1))?;
    ensure!(text.len() as u64 <= MAX_FILE_BYTES, "it is larger than {} MiB", MAX_FILE_BYTES >> 20);
    Ok(text)
}

/// A group is a definition or a resource. A document is one group, a list of groups, or an object with such a list as `items`.
pub fn read(text: &str) -> anyhow::Result<Vec<Document>> {
    let text = text.trim_start_matches('\u{feff}');
    let options = serde_saphyr::options! { non_finite_float_policy: NonFiniteFloatPolicy::AsString };
    let values: Vec<Value> = yaml::documents(text, options).map_err(anyhow::Error::msg)?;
    yaml::check_spaces(text, &values).map_err(anyhow::Error::msg)?;
    let sources = sources(text)?;
    let is_empty =
        |source: &&Source| source.text.as_deref().is_some_and(|text| ["", "~", "null"].contains(&text));
    let mut documents = Vec::new();
    for (mut value, mut source) in values
        .into_iter()
        .filter(|value| !value.is_null())
        .zip(sources.iter().filter(|source| !is_empty(source)))
    {
        if let Some((_, items)) = source.field("items").filter(|_| value["items"].is_array()) {
            value = value["items"].take();
            source = items;
        }
        let groups = match value {
            Value::Array(items) => items.into_iter().zip(&source.children).collect(),
            group => vec![(group, source)],
        };
        for (body, source) in groups {
            ensure!(
                body.is_object(),
                "line {}: a group is a mapping with `name`, `machineType`, `zones` and `maxSize`",
                source.line
            );
            documents.push(document(body, source)?);
        }
    }
    Ok(documents)
}

fn document(mut body: Value, source: &Source) -> anyhow::Result<Document> {
    let mut lines = HashMap::from([(String::new(), source.line)]);
    let version = body["apiVersion"].as_str();
    let kind = body["kind"].as_str();
    let is_ours = version.is_some_and(|it| it.starts_with("nodeherd"))
        || kind.is_some_and(|it| it.eq_ignore_ascii_case(RESOURCE_KIND));
    let form = match version.and(kind) {
        _ if is_ours => Form::Resource,
        Some(kind) => Form::Other(kind.into()),
        None => Form::Definition,
    };
    match form {
        Form::Definition => walk(&mut body, Some(source), "", &mut lines)?,
        Form::Resource => body = spec_of(body, source, &mut lines)?,
        Form::Other(_) => {}
    }
    Ok(Document { body, form, lines })
}

fn spec_of(
    mut resource: Value,
    source: &Source,
    lines: &mut HashMap<String, usize>,
) -> anyhow::Result<Value> {
    let line = |key: &str| source.field(key).map_or(source.line, |(key, _)| key.line);
    for (key, wanted) in [("apiVersion", RESOURCE_API_VERSION), ("kind", RESOURCE_KIND)] {
        ensure!(resource[key] == wanted, "line {}: {key}: must be `{wanted}`", line(key));
    }
    let is_known =
        |key: &&String| ["apiVersion", "kind", "metadata", "spec", "status"].contains(&key.as_str());
    if let Some(key) = resource.as_object().into_iter().flat_map(|all| all.keys()).find(|key| !is_known(key))
    {
        bail!("line {}: {key}: unknown field; a group's fields go under `spec`", line(key));
    }
    let mut named = serde_json::json!({"name": resource["metadata"]["name"]});
    let mut spec = resource["spec"].take();
    ensure!(spec.is_object(), "line {}: spec: must be a mapping of the group's fields", line("spec"));
    walk(&mut spec, source.field("spec").map(|(_, spec)| spec), "", lines)?;
    walk(&mut named, source.field("metadata").map(|(_, metadata)| metadata), "", lines)?;
    let is_alike = spec["name"].is_null() || spec["name"] == named["name"];
    ensure!(is_alike, "line {}: spec.name: must be the same as `metadata.name`", line("spec"));
    spec["name"] = named["name"].take();
    Ok(spec)
}

fn sources(text: &str) -> anyhow::Result<Vec<Source>> {
    let mut open = vec![Source::default()];
    for event in Parser::new_from_str(text) {
        let (event, span) = event?;
        let here = Source { line: span.start.line(), ..Source::default() };
        let finished = match event {
            Event::Scalar { value, .. } => Some(Source { text: Some(value.into()), ..here }),
            Event::Alias { .. } => Some(here),
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => open.pop(),
            Event::SequenceStart { .. } | Event::MappingStart { .. } => {
                open.push(here);
                None
            }
            _ => None,
        };
        if let Some(parent) = open.last_mut() {
            parent.children.extend(finished);
        }
    }
    Ok(open.pop().unwrap_or_default().children)
}

/// Notes lines, and gives text fields back the text that was written: `1.30` is not `1.3`, and `no` is not `false`.
fn walk(
    value: &mut Value,
    source: Option<&Source>,
    path: &str,
    lines: &mut HashMap<String, usize>,
) -> anyhow::Result<()> {
    // The fields of a pod's pattern are read as a group's own are.
    let own =
        path.strip_prefix("drain.ignore[").and_then(|rest| rest.split_once("].")).map_or(path, |it| it.1);
    let top = own.split(['.', '[']).next().unwrap_or_default();
    let is_map_of_text = matches!(top, "labels" | "kubeletArgs");
    match value {
        Value::Object(fields) => {
            for (key, value) in fields {
                let path = match path {
                    "" => key.clone(),
                    _ if is_map_of_text => format!("{path}[{key}]"),
                    _ => format!("{path}.{key}"),
                };
                let written = source.and_then(|source| source.field(key));
                lines.extend(written.map(|(key, _)| (path.clone(), key.line)));
                walk(value, written.map(|(_, value)| value), &path, lines)?;
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                let path = format!("{path}[{index}]");
                let source = source.and_then(|source| source.children.get(index));
                lines.extend(source.map(|source| (path.clone(), source.line)));
                walk(item, source, &path, lines)?;
            }
        }
        // As in `node-role.kubernetes.io/worker:`.
        Value::Null if top == "labels" && own != top => {
            *value = source
                .and_then(|source| source.text.clone())
                .filter(|text| text != "~")
                .unwrap_or_default()
                .into()
        }
        Value::Bool(_) | Value::Number(_) if TEXT_FIELDS.contains(&top) => {
            match source.and_then(|source| source.text.clone()) {
                Some(text) => *value = text.into(),
                None => bail!(
                    "line {}: {path}: put this value in quotes, because an alias hides how it was written",
                    lines[""]
                ),
            }
        }
        _ => {}
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn bodies(text: &str) -> Vec<Value> {
        read(text).unwrap().into_iter().map(|document| document.body).collect()
    }

    #[test]
    fn damaged_files_cause_no_panic() {
        crate::sim::fuzz::fuzz(
            "# é\nname: a\nlabels: &a {v: 1.30}\n---\nitems:\n- name: b\n  labels: *a\n",
            read,
        );
    }

    #[test]
    fn text_stays_as_it_was_written() {
        let written = "name: a\nmaxSize: 3\nkubernetesVersion: 1.30\nrepair: {enabled: no}\ntaints: [{key: k, value: true}]\n\
                       labels: {a: 007, b: no, c: 1.10, d: 1e3, e: , on: True}\n";
        let expected = json!({"name": "a", "maxSize": 3, "kubernetesVersion": "1.30", "repair": {"enabled": false},
            "taints": [{"key": "k", "value": "true"}], "labels": {"a": "007", "b": "no", "c": "1.10", "d": "1e3", "e": "", "on": "True"}});
        assert_eq!(bodies(written), [expected]);
        let pattern = &bodies("drain: {ignore: [{namespace: 2024, labels: {a: 1.30, b: true, c: }}]}")[0];
        let expected = json!({"namespace": "2024", "labels": {"a": "1.30", "b": "true", "c": ""}});
        assert_eq!(pattern["drain"]["ignore"][0], expected);
    }

    #[test]
    fn every_way_to_save_two_groups_reads_the_same() {
        let clean = bodies("name: a\ncloudInit: |\n  x\n  y\n---\nname: b\n");
        for text in [
            "\u{feff}# mine\r\n---\r\nname: a # first\r\ncloudInit: |\r\n  x\r\n  y\r\n---\r\n# nothing\r\n---\r\nname: b\r\n---\r\n",
            "[\n\t{\"name\": \"a\", \"cloudInit\": \"x\\ny\\n\"},\n\t{\"name\": \"b\"}\n]",
            r#"{"items": [{"name": "a", "cloudInit": "x\ny\n"}, {"name": "b"}], "next": null}"#,
        ] {
            assert_eq!(bodies(text), clean, "{text}");
        }
    }

    #[test]
    fn a_fault_finds_its_line() {
        let documents = read("name: a\n---\n\nname: b\nzones:\n  - x\n  - y\nlabels:\n  a.b/c: d\n").unwrap();
        assert_eq!(
            ["zones[1]", "labels[a.b/c]", "zones[7].x", "maxSize"].map(|field| documents[1].line_of(field)),
            [7, 9, 5, 4]
        );
    }
}

//! MIME archives of user data: taking users' apart, and making one when a part must reach cloud-init whole.

use base64::{Engine, engine::general_purpose::STANDARD};

use crate::model::clip;

pub(super) const CLOUD_CONFIG: &str = "text/cloud-config";
pub(super) const SCRIPT: &str = "text/x-shellscript";
const TEMPLATE: &str = "text/jinja2";
const BOOTHOOK: &str = "text/cloud-boothook";
/// Only cloud-init can render or run these.
const PASSED_ON: [&str; 5] = [
    TEMPLATE,
    BOOTHOOK,
    "text/x-shellscript-per-boot",
    "text/x-shellscript-per-instance",
    "text/x-shellscript-per-once",
];
/// By default, a later part's list replaces an earlier one's, and the join's files would be lost.
const MERGE_TYPE: &str = "list(append)+dict(no_replace,recurse_list)+str()";
/// No base64 holds it.
const BOUNDARY: &str = "nodeherd-part";

#[derive(Clone, PartialEq, serde::Serialize)]
pub(super) struct Part {
    pub kind: &'static str,
    pub text: String,
}

impl Part {
    /// Without a `declared` type that says more, its first line decides.
    fn new(declared: &str, text: &str) -> Result<Self, String> {
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let start = text.trim_start();
        // Any other spelling is a comment.
        let engine = start
            .lines()
            .next()
            .and_then(|line| line.strip_prefix("## template:").or(line.strip_prefix("##template:")));
        let (is_template, is_jinja) =
            (engine.is_some(), engine.is_some_and(|name| name.trim().eq_ignore_ascii_case("jinja")));
        let refused = ["#include", "#part-handler", "#cloud-config-archive", "#cloud-config-jsonp"];
        let kind = match PASSED_ON.into_iter().find(|kind| *kind == declared) {
            Some(kind) => kind,
            None if is_jinja => TEMPLATE,
            None if start.starts_with("#cloud-boothook") => BOOTHOOK,
            None if start.starts_with("#!") => SCRIPT,
            None if is_template => {
                return Err("is a template of another kind than jinja".into());
            }
            None if let Some(header) = refused.iter().find(|header| start.starts_with(**header)) => {
                return Err(format!(
                    "starts with `{header}`, which could undo the join; paste in what it stands for"
                ));
            }
            None if declared == SCRIPT && !start.starts_with("#cloud-config") => SCRIPT,
            None if ["text/plain", "text/x-not-multipart", SCRIPT, CLOUD_CONFIG].contains(&declared) => {
                CLOUD_CONFIG
            }
            None => {
                return Err(format!(
                    "has a part of type `{}`, which cannot be merged with the join",
                    clip(declared, 100)
                ));
            }
        };
        let text = match kind {
            CLOUD_CONFIG => text,
            // cloud-init knows the header in only one spelling.
            TEMPLATE if is_jinja => {
                format!("## template: jinja\n{}", start.split_once('\n').unwrap_or_default().1)
            }
            _ => start.into(),
        };
        Ok(Self { kind, text })
    }
}

/// User data that is no archive is its own only part.
pub(super) fn unpack(text: &str) -> Result<Vec<Part>, String> {
    let start = text.trim_start_matches('\u{feff}').trim_start();
    let header = start.split(':').next().unwrap_or_default();
    if !["Content-Type", "MIME-Version"].iter().any(|known| header.eq_ignore_ascii_case(known)) {
        return Ok(vec![Part::new("text/plain", text)?]);
    }
    let broken = |error: mailparse::MailParseError| format!("is not a valid MIME archive: {error}");
    let archive = mailparse::parse_mail(start.as_bytes()).map_err(broken)?;
    let read = |part: &mailparse::ParsedMail| {
        let kind = &part.ctype.mimetype;
        if kind.starts_with("multipart/") {
            return Err("is a MIME archive in which no part starts with its boundary".into());
        }
        let body = String::from_utf8(part.get_body_raw().map_err(broken)?);
        Part::new(
            kind,
            &body.map_err(|_| format!("has a part of type `{}` that is not text", clip(kind, 100)))?,
        )
    };
    archive.parts().filter(|part| part.subparts.is_empty()).map(read).collect()
}

pub(super) fn pack<'a>(parts: impl Iterator<Item = &'a Part>) -> String {
    let mut archive =
        format!("Content-Type: multipart/mixed; boundary=\"{BOUNDARY}\"\nMIME-Version: 1.0\n\n");
    for (index, Part { kind, text }) in parts.enumerate() {
        // Scripts run in order of name, and these names come before the join's.
        archive += &format!(
            "--{BOUNDARY}\nContent-Type: {kind}; charset=\"utf-8\"\nContent-Transfer-Encoding: base64\n\
             Content-Disposition: attachment; filename=\"part-{index:03}\"\nMerge-Type: {MERGE_TYPE}\n\n"
        );
        archive.extend(text.as_bytes().chunks(57).map(|line| STANDARD.encode(line) + "\n"));
    }
    archive + &format!("--{BOUNDARY}--\n")
}

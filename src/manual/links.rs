//! Every page can be found, and every link and source path on it leads somewhere.

use std::{fs, path::Path};

use regex::Regex;

use super::read;

fn pages() -> Vec<String> {
    let names = fs::read_dir("docs").unwrap().map(|entry| entry.unwrap().path().display().to_string());
    names.filter(|name| name.ends_with(".md")).chain(["README.md".into()]).collect()
}

/// As GitHub makes them from headings.
fn anchors(page: &str) -> Vec<String> {
    let anchor = |heading: &str| {
        let kept = heading.trim().chars().filter(|c| c.is_alphanumeric() || " -_".contains(*c));
        kept.collect::<String>().to_lowercase().replace(' ', "-")
    };
    read(page)
        .lines()
        .filter(|line| line.starts_with('#'))
        .map(|line| anchor(line.trim_start_matches('#')))
        .collect()
}

#[test]
fn every_link_leads_somewhere() {
    let link = Regex::new(r"\]\(([^):#]*)(?:#([^)]*))?\)").unwrap();
    let mut broken = Vec::new();
    let mut count = 0;
    for page in pages() {
        for found in link.captures_iter(&read(&page)) {
            let target = if found[1].is_empty() {
                page.clone().into()
            } else {
                Path::new(&page).with_file_name(&found[1])
            };
            let has_anchor =
                |anchor: regex::Match| anchors(target.to_str().unwrap()).contains(&anchor.as_str().into());
            if !(target.exists() && found.get(2).is_none_or(has_anchor)) {
                broken.push(format!("{page}: {}", &found[0]));
            }
            count += 1;
        }
    }
    assert!(count > 100 && broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_readme_lists_every_page() {
    let readme = read("README.md");
    let unlisted =
        pages().into_iter().filter(|page| page != "README.md" && !readme.contains(&format!("]({page})")));
    assert_eq!(unlisted.collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn the_map_names_only_files_and_functions_that_exist() {
    let map = read("docs/architecture.md");
    let place = Regex::new(r"(?:`(\w+)` in\s)?`([a-z_/]+(?:\.rs|/))`").unwrap();
    assert!(place.captures_iter(&map).count() > 40);
    for found in place.captures_iter(&map) {
        let path =
            [format!("src/{}", &found[2]), found[2].into()].into_iter().find(|path| Path::new(path).exists());
        let path = path.unwrap_or_else(|| panic!("there is no {}", &found[2]));
        assert!(found.get(1).is_none_or(|name| read(&path).contains(name.as_str())), "{}", &found[0]);
    }
}

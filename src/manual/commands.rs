//! `docs/command-line.md`, from the texts that `--help` prints.

use clap::{Arg, Command, CommandFactory};

use super::{keep_current, table};
use crate::cli::program::Arguments;

fn sentence(text: Option<&clap::builder::StyledStr>, of: &str) -> String {
    format!("{}.", text.unwrap_or_else(|| panic!("{of} has no help")).to_string().trim_end_matches('.'))
}

fn row(argument: &Arg) -> [String; 2] {
    let takes_value = argument.get_action().takes_values();
    let value = argument.get_value_names().filter(|_| takes_value).map(|names| names[0].to_string());
    let short = argument.get_short().map(|letter| format!("-{letter},"));
    let name = [short, argument.get_long().map(|name| format!("--{name}")), value];
    let name = name.into_iter().flatten().collect::<Vec<_>>().join(" ");
    let mut meaning = sentence(argument.get_help(), &name);
    let choices: Vec<_> = argument.get_possible_values().iter().map(|it| it.get_name().to_owned()).collect();
    if takes_value && !choices.is_empty() {
        meaning += &format!(" One of `{}`.", choices.join("`, `"));
    }
    if let Some(variable) = argument.get_env() {
        meaning += &format!(" Variable: `{}`.", variable.display());
    }
    if let Some(default) = argument.get_default_values().first().filter(|_| takes_value) {
        meaning += &format!(" Default: `{}`.", default.display());
    }
    [format!("`{name}`"), meaning]
}

/// Many commands have it, so it is listed once.
fn is_shared(argument: &Arg) -> bool {
    argument
        .get_help_heading()
        .is_some_and(|heading| heading.starts_with("Connection") || heading == "Logging")
}

fn sections(command: &mut Command) -> String {
    let mut text = String::new();
    for command in command.get_subcommands_mut().filter(|command| command.get_name() != "help") {
        let usage = command.render_usage().to_string();
        let name = command.get_bin_name().unwrap().to_owned();
        let about = sentence(command.get_about(), &name);
        text += &format!("## {name}\n\n{about}\n\n```\n{}\n```\n\n", usage.trim_start_matches("Usage: "));
        let own = command.get_arguments().filter(|it| !is_shared(it) && it.get_id() != "help");
        let rows: Vec<_> = own.map(row).collect();
        if !rows.is_empty() {
            text += &(table(["Argument", "Meaning"], rows) + "\n");
        }
        text += &sections(command);
    }
    text
}

#[test]
fn the_reference_has_every_command_and_flag() {
    let mut program = Arguments::command();
    program.build();
    let shared = program.find_subcommand("get").unwrap().get_arguments().filter(|it| is_shared(it));
    let shared = table(["Flag", "Meaning"], shared.map(row));
    keep_current("docs/command-line.md", &[("shared flags", shared), ("commands", sections(&mut program))]);
}

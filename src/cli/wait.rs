//! `--wait`: follows groups until they settle, with a bar for each VM that is changing.

use std::{
    collections::{BTreeMap, HashSet},
    time::{Duration, Instant},
};

use anyhow::{bail, ensure};
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use super::{
    client::Client,
    describe::explain,
    output::{remark, say},
};
use crate::{
    api::{GroupView, VmView},
    display,
    model::{
        Condition, ConditionStatus, ConditionType, Phase, UsualTimes, VmName, WaitReason, one_line,
        parse_duration,
    },
    system::clock,
};

const LOOK_INTERVAL: Duration = Duration::from_millis(250);
const MAX_BARS: usize = 20;

#[derive(clap::Args)]
#[group(id = "waiting")]
pub struct Arguments {
    /// Wait until the change is complete, and fail with the cause if a VM does.
    #[arg(long)]
    wait: bool,
    /// When to give up waiting.
    #[arg(long, default_value = "30m", value_parser = parse_duration, requires = "wait")]
    timeout: Duration,
}

pub struct Watcher<'a> {
    client: &'a Client,
    /// Whether `--wait` was given.
    is_asked: bool,
    timeout: Duration,
    started_at: jiff::Timestamp,
    /// These are not this change's doing.
    failed_before: HashSet<VmName>,
    display: MultiProgress,
    bars: BTreeMap<VmName, ProgressBar>,
    /// Without a terminal, a line is printed when this changes.
    last_said: BTreeMap<VmName, String>,
}

impl Arguments {
    /// To be called before the change.
    pub async fn start<'a>(&self, client: &'a Client, dry_run: bool) -> anyhow::Result<Watcher<'a>> {
        self.start_for(client, dry_run, false).await
    }

    /// `must_wait` is for a command that waits even without `--wait`.
    pub async fn start_for<'a>(
        &self,
        client: &'a Client,
        dry_run: bool,
        must_wait: bool,
    ) -> anyhow::Result<Watcher<'a>> {
        let failed: Vec<VmView> = if (self.wait || must_wait) && !dry_run {
            client.list("vms", &[("phase", "Failed")], usize::MAX).await?
        } else {
            Vec::new()
        };
        let failed_before = failed.into_iter().map(|vm| vm.name).collect();
        Ok(Watcher {
            client,
            is_asked: self.wait && !dry_run,
            timeout: self.timeout,
            started_at: clock::now(),
            failed_before,
            display: MultiProgress::new(),
            bars: BTreeMap::new(),
            last_said: BTreeMap::new(),
        })
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Goal {
    /// The group has as many nodes as its target, though some may be due to leave.
    Serving,
    Settled,
}

fn is_steady(vm: &VmView) -> bool {
    matches!(vm.phase, Phase::Ready | Phase::Stopped)
}

impl Watcher<'_> {
    pub async fn until_settled(mut self, groups: &[String]) -> anyhow::Result<()> {
        if self.is_asked { self.until(Goal::Settled, groups).await } else { Ok(()) }
    }

    /// Until the zone, or its host, has no VM left.
    pub async fn until_empty(mut self, zone: &str, host: Option<&str>) -> anyhow::Result<()> {
        let started = Instant::now();
        let mut groups = std::collections::BTreeSet::new();
        while self.is_asked {
            let round = Instant::now();
            let mut vms = self.client.list::<VmView>("vms", &[("zone", zone)], usize::MAX).await?;
            vms.retain(|vm| {
                vm.phase != Phase::Pending
                    && (host.is_none() || vm.host.as_ref().map(|it| it.as_str()) == host)
            });
            let Some(first) = vms.first() else {
                self.display.clear()?;
                say("no VM is left there");
                break;
            };
            let wait = first.wait.as_ref().map_or(first.phase.to_string(), |wait| wait.message.clone());
            let limit = humantime::format_duration(self.timeout);
            ensure!(
                started.elapsed() < self.timeout,
                "gave up after {limit}; VMs left: {}\n{}: {wait}",
                vms.len(),
                first.name
            );
            groups.extend(vms.iter().map(|vm| vm.group.to_string()));
            groups.iter().try_for_each(|group| self.show(group, &vms, &UsualTimes::default()))?;
            tokio::time::sleep(LOOK_INTERVAL.max(round.elapsed() * 3)).await;
        }
        Ok(())
    }

    /// Waits with or without `--wait`.
    pub async fn until_serving(&mut self, groups: &[String]) -> anyhow::Result<()> {
        self.until(Goal::Serving, groups).await
    }

    async fn until(&mut self, goal: Goal, groups: &[String]) -> anyhow::Result<()> {
        let started = Instant::now();
        let timeout = self.timeout;
        let mut unsettled = groups.to_vec();
        loop {
            let round = Instant::now();
            let mut causes = Vec::new();
            for name in std::mem::take(&mut unsettled) {
                if let Some(cause) = self.look(goal, &name).await? {
                    causes.push(format!("group {name}: {cause}"));
                    unsettled.push(name);
                }
            }
            if unsettled.is_empty() {
                self.display.clear()?;
                return Ok(());
            }
            ensure!(
                started.elapsed() < timeout,
                "gave up after {}\n{}",
                humantime::format_duration(timeout),
                causes.join("\n")
            );
            // A large group must not keep the service busy.
            tokio::time::sleep(LOOK_INTERVAL.max(round.elapsed() * 3)).await;
        }
    }

    /// Tells what the group still waits for.
    async fn look(&mut self, goal: Goal, name: &str) -> anyhow::Result<Option<String>> {
        let Some(GroupView { status, .. }) = self.client.find(&["node-groups", name]).await? else {
            self.show(name, &[], &UsualTimes::default())?;
            self.display.suspend(|| say(format!("group {name}: deleted")));
            return Ok(None);
        };
        let mut vms: Vec<VmView> = self.client.list("vms", &[("group", name)], usize::MAX).await?;
        // Nobody waits for the pool, and a VM that fails to resume is replaced at once.
        vms.retain(|vm| !(vm.in_pool || (vm.resumed && vm.phase == Phase::Failed)));
        self.show(name, &vms, &status.usual_times)?;
        for vm in vms.iter().filter(|vm| vm.phase == Phase::Failed && !self.failed_before.contains(&vm.name))
        {
            if let Some(failure) = &vm.failure {
                bail!("{} failed with {}", vm.name, explain(failure));
            }
        }
        if goal == Goal::Serving
            && vms.iter().filter(|vm| is_steady(vm)).count() >= status.target_size as usize
        {
            return Ok(None);
        }
        let is_open = |condition: &&Condition| {
            ![
                ConditionType::ModelUpdated,
                ConditionType::WarmPoolFilled,
                ConditionType::ZonesConfigured,
                ConditionType::DisruptionAllowed,
            ]
            .iter()
            .any(|kind| condition.is(*kind))
                && condition.status != ConditionStatus::True
        };
        let open = status.conditions.0.iter().rfind(is_open).map(|condition| condition.message.clone());
        match open.or(vms
            .iter()
            .find(|vm| !is_steady(vm) && vm.phase != Phase::Failed)
            .map(|vm| format!("{} is {}", vm.name, vm.phase)))
        {
            Some(_) if status.paused && vms.iter().all(|vm| is_steady(vm) || vm.phase == Phase::Pending) => {
                bail!("group {name} is paused, so the change waits until it is resumed")
            }
            Some(cause) => {
                let waiting = vms.iter().find_map(|vm| {
                    Some((&vm.name, vm.wait.as_ref().filter(|wait| !cause.contains(&wait.message))?))
                });
                Ok(Some(
                    waiting.map_or(cause.clone(), |(vm, wait)| format!("{cause}; {vm}: {}", wait.message)),
                ))
            }
            None => {
                self.display.suspend(|| {
                    let held = status.conditions.of(ConditionType::DisruptionAllowed);
                    let held = held.map(|it| format!("; {}", it.message)).unwrap_or_default();
                    say(format!(
                        "group {name}: {} of {} nodes are Ready{held}",
                        status.ready, status.target_size
                    ))
                });
                Ok(None)
            }
        }
    }

    fn show(&mut self, group: &str, vms: &[VmView], usual: &UsualTimes) -> anyhow::Result<()> {
        for vm in vms.iter().filter(|vm| !self.failed_before.contains(&vm.name)) {
            let is_held = vm.wait.as_ref().is_some_and(|wait| wait.reason != WaitReason::AwaitingReplacement);
            // One from a warm pool can be Ready before the first look.
            let is_news = vm.phase_since >= self.started_at || self.last_said.contains_key(&vm.name);
            if is_steady(vm) && !is_held && !is_news {
                continue;
            }
            let doing = match (vm.steps.running(), &vm.wait) {
                (Some(step), _) if vm.phase != Phase::Pending => display::step_title(&step).to_owned(),
                (_, Some(wait)) if vm.phase != Phase::Failed => {
                    format!("{}: {}", vm.phase, one_line(&wait.message))
                }
                _ => vm.phase.to_string(),
            };
            if self.last_said.insert(vm.name.clone(), doing.clone()).as_ref() != Some(&doing)
                && self.display.is_hidden()
            {
                remark(format!("{}: {doing}", vm.name));
            }
            if !is_steady(vm)
                && !self.bars.contains_key(&vm.name)
                && self.bars.values().filter(|bar| !bar.is_finished()).count() < MAX_BARS
            {
                let style = ProgressStyle::with_template("{prefix} [{bar:24}] {elapsed:>4} {wide_msg}")?
                    .progress_chars("=> ");
                let bar = ProgressBar::new(100).with_style(style).with_prefix(vm.name.to_string());
                self.bars.insert(vm.name.clone(), self.display.add(bar));
            }
            if let Some(bar) = self.bars.get(&vm.name).filter(|bar| !bar.is_finished()) {
                bar.set_position(usual.percent_done(&vm.steps, clock::now()).into());
                if is_steady(vm) { bar.finish_with_message(doing) } else { bar.set_message(doing) }
            }
        }
        let is_gone = |name: &VmName| {
            name.as_str().rsplitn(3, '-').nth(2) == Some(group) && !vms.iter().any(|vm| vm.name == *name)
        };
        self.bars
            .iter()
            .filter(|(name, bar)| !bar.is_finished() && is_gone(name))
            .for_each(|(_, bar)| bar.finish_with_message("Deleted"));
        Ok(())
    }
}

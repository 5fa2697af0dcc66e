//! Leaves each pending pod a Kubernetes event with its answer, whenever that changes.

use std::{collections::HashMap, sync::Arc, time::Duration};

use tokio::time::{Instant, sleep, timeout};

use super::{Autoscaler, State};
use crate::api::Outcome;

/// With thousands of pods pending, the API server has better things to do.
const PAUSE: Duration = Duration::from_millis(50);
const PER_REPORT: usize = 20;
/// Kubernetes drops an event after an hour.
const REPEAT: Duration = Duration::from_mins(30);
const CALL_LIMIT: Duration = Duration::from_secs(10);

impl Autoscaler {
    pub(super) async fn tell_pods(&self) {
        let mut states = self.state.subscribe();
        let mut told: HashMap<Box<str>, (Arc<str>, Instant)> = HashMap::new();
        loop {
            let state = states.borrow_and_update().clone();
            let mut due = Vec::new();
            if let State::Live { report, is_scaling: true } = &state {
                let before = std::mem::take(&mut told);
                // A pod that fits or is left out would get its event on every ordinary start.
                for answer in report.pending.iter().filter(|answer| answer.outcome <= Outcome::NodeOnItsWay) {
                    let message: Arc<str> = answer.message.as_str().into();
                    for pod in &answer.pods {
                        match before
                            .get(&pod.uid)
                            .filter(|(said, at)| *said == message && at.elapsed() < REPEAT)
                        {
                            Some(known) => _ = told.insert(pod.uid.clone(), known.clone()),
                            None if due.len() < PER_REPORT => {
                                due.push((pod, answer.outcome, message.clone()))
                            }
                            None => {}
                        }
                    }
                }
            }
            let may_have_more = due.len() == PER_REPORT;
            for (pod, outcome, message) in due {
                let reason = outcome.to_string();
                if let Ok(Err(failure)) =
                    timeout(CALL_LIMIT, self.cluster.tell_pod(pod, &reason, &message)).await
                {
                    tracing::warn!(pod = %pod.name, %failure, "cannot leave an event on a pod");
                }
                told.insert(pod.uid.clone(), (message, Instant::now()));
                sleep(PAUSE).await;
            }
            if !may_have_more {
                states.changed().await.ok();
            }
        }
    }
}

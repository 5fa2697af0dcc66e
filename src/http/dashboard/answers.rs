//! The latest answers of the explain form, so that each has an address which Back and reload can return to.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use crate::{api::Explanation, model::Caller, service::Result};

const MAX_ANSWERS: usize = 32;
const MAX_BYTES: usize = 24 * 1024 * 1024;
const LIFETIME: Duration = Duration::from_hours(1);

pub struct Answer {
    pub manifest: String,
    pub outcome: Result<Explanation>,
}

struct CachedAnswer {
    id: String,
    /// A manifest may hold secrets, so only its sender sees it again.
    owner: String,
    since: Instant,
    bytes: usize,
    answer: Arc<Answer>,
}

/// Newest first.
#[derive(Default)]
pub struct Answers(Mutex<VecDeque<CachedAnswer>>);

impl Answers {
    fn current(&self) -> MutexGuard<'_, VecDeque<CachedAnswer>> {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        all.retain(|kept| kept.since.elapsed() < LIFETIME);
        all
    }

    /// Gives the answer's id. The oldest ones make room for it.
    pub fn keep(&self, caller: &Caller, answer: Answer) -> String {
        let told = match &answer.outcome {
            Ok(explanation) => serde_json::to_string(explanation).unwrap_or_default(),
            Err(error) => error.to_string(),
        };
        let (id, bytes) = (hex::encode(rand::random::<[u8; 8]>()), answer.manifest.len() + told.len());
        let mut all = self.current();
        all.truncate(MAX_ANSWERS - 1);
        while !all.is_empty() && bytes + all.iter().map(|kept| kept.bytes).sum::<usize>() > MAX_BYTES {
            all.pop_back();
        }
        let owner = caller.actor();
        all.push_front(CachedAnswer {
            id: id.clone(),
            owner,
            since: Instant::now(),
            bytes,
            answer: answer.into(),
        });
        id
    }

    pub fn find(&self, caller: &Caller, id: &str) -> Option<Arc<Answer>> {
        let all = self.current();
        Some(all.iter().find(|kept| kept.id == id && kept.owner == caller.actor())?.answer.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{model::Role, service::Error};

    #[test]
    fn only_its_sender_finds_an_answer_until_newer_ones_need_its_room() {
        let (answers, sender) = (Answers::default(), Caller::internal("sender", Role::Viewer));
        let keep = |bytes| {
            answers.keep(&sender, Answer { manifest: "x".repeat(bytes), outcome: Err(Error::RouteNotFound) })
        };
        let is_kept = |id: &String| answers.find(&sender, id).is_some();
        let small: Vec<_> = (0..=MAX_ANSWERS).map(|_| keep(1)).collect();
        assert!(!is_kept(&small[0]) && is_kept(&small[1]));
        let other = Caller::internal("other", Role::Viewer);
        assert!(answers.find(&other, &small[1]).is_none());
        let large = [keep(MAX_BYTES / 2), keep(MAX_BYTES / 2)];
        assert!(!is_kept(&large[0]) && is_kept(&large[1]));
    }
}

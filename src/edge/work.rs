//! The requests that have come down and are not yet answered: those that run here, and those passed on.

use std::collections::HashMap;

use futures::FutureExt;
use tokio::task::{AbortHandle, JoinSet};

use crate::{
    channel::{ClusterMessage, LinkId},
    message::Route,
    services::Services,
};

#[derive(Default)]
struct Open {
    answers_owed: usize,
    running: Option<AbortHandle>,
}

pub struct Work {
    local: Services,
    open: HashMap<(LinkId, u64), Open>,
    tasks: JoinSet<(LinkId, ClusterMessage)>,
}

impl Work {
    pub fn new(local: Services) -> Self {
        Self { local, open: HashMap::new(), tasks: JoinSet::new() }
    }

    pub fn local(&self) -> &Services {
        &self.local
    }

    /// Notes that a link is owed `answers`, unless it has used the id for a request that is still open.
    pub fn begin(&mut self, link: LinkId, id: u64, answers: usize) -> bool {
        let is_new = !self.open.contains_key(&(link, id));
        if is_new && answers > 0 {
            self.open.insert((link, id), Open { answers_owed: answers, running: None });
        }
        is_new
    }

    /// Runs a request that has begun. An answer that needs no wait is returned, which saves it a task and two turns.
    pub fn run(&mut self, link: LinkId, request: ClusterMessage) -> Option<ClusterMessage> {
        let (id, mut answering) = (request.head.id, self.local.answer(request));
        if let Some(answer) = answering.as_mut().now_or_never() {
            return Some(answer);
        }
        let running = self.tasks.spawn(async move { (link, answering.await) });
        self.open.entry((link, id)).or_default().running = Some(running);
        None
    }

    pub fn notice(&mut self, notice: ClusterMessage) {
        self.local.notice(notice);
    }

    /// The next answer of this cluster's own.
    pub async fn next(&mut self) -> (LinkId, ClusterMessage) {
        next_finished(&mut self.tasks).await
    }

    /// Call for each message on its way up.
    pub fn handle_sent(&mut self, link: LinkId, message: &ClusterMessage) {
        let key = (link, message.head.id);
        if let (Route::Answer(names), Some(open)) = (&message.head.route, self.open.get_mut(&key)) {
            open.answers_owed = open.answers_owed.saturating_sub(names.len());
            if open.answers_owed == 0 {
                self.open.remove(&key);
            }
        }
    }

    pub fn cancel(&mut self, link: LinkId, id: u64) {
        self.open.remove(&(link, id)).and_then(|open| open.running).inspect(AbortHandle::abort);
    }

    pub fn cancel_all(&mut self, link: LinkId) {
        let ended = self.open.extract_if(|(from, _), _| *from == link);
        ended.filter_map(|(_, open)| open.running).for_each(|running| running.abort());
    }

    pub fn is_owed(&self, link: LinkId) -> bool {
        self.open.keys().any(|(from, _)| *from == link)
    }
}

/// Passes over the tasks that were aborted. As a pattern in `select!`, one of them would switch its branch off, and
/// the others would go unheard until some other event came.
pub async fn next_finished<T: 'static>(tasks: &mut JoinSet<T>) -> T {
    while let Some(ended) = tasks.join_next().await {
        if let Ok(output) = ended {
            return output;
        }
    }
    std::future::pending().await
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::time::{sleep, timeout};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn an_aborted_task_does_not_hide_one_that_finishes_later() {
        let (mut tasks, second) = (JoinSet::new(), Duration::from_secs(1));
        tasks.spawn(std::future::pending()).abort();
        tasks.spawn(sleep(second));
        assert!(timeout(2 * second, next_finished(&mut tasks)).await.is_ok());
        assert!(tasks.is_empty() && timeout(second, next_finished(&mut tasks)).await.is_err());
    }
}

//! The process's one runtime for requests, and the tasks through which other threads wait for them.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, OnceLock};

use futures_util::FutureExt;
use object_store::client::HttpClient;
use parking_lot::{Condvar, Mutex};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Semaphore;
use tokio::task::AbortHandle;

use super::memory::FreePages;
use super::{Failure, Link};
use crate::error::{Error, Result};
use crate::runtime::per_process::PerProcess;
use crate::runtime::progress::{PATIENCE, Progress};
use crate::runtime::{panics, threads};

/// It is never dropped, so the process exits without waiting for any request.
#[derive(Default)]
pub struct Network {
    runtime: OnceLock<Option<Runtime>>,
    links: Mutex<HashMap<String, Arc<Link>>>,
    /// Pools of connections, by the options that they were made with.
    pub bucket_clients: Mutex<HashMap<String, HttpClient>>,
    pub web_clients: Mutex<HashMap<String, reqwest::Client>>,
    pub free_pages: FreePages,
    /// Bounds the memory of all uploads together.
    pub upload_room: OnceLock<Arc<Semaphore>>,
}

impl Network {
    /// A forked child has none of its parent's threads and must not use its sockets, so it gets a new one.
    pub fn get() -> &'static Self {
        static NETWORK: PerProcess<Network> = PerProcess::new();
        NETWORK.get()
    }

    /// All requests to one place share a link, and what it has learned.
    pub fn link(&self, name: &str, new: impl FnOnce() -> Link) -> Arc<Link> {
        let mut links = self.links.lock();
        match links.get(name) {
            Some(link) => link.clone(),
            None => links.entry(name.into()).or_insert(new().into()).clone(),
        }
    }

    fn runtime(&self) -> Result<&Runtime> {
        let start = || {
            let mut builder = Builder::new_multi_thread();
            builder.worker_threads(threads::count().min(32)).thread_name("warpquet-fetch").enable_all();
            // tokio panics if it cannot start a thread.
            std::panic::catch_unwind(AssertUnwindSafe(|| builder.build().ok())).ok().flatten()
        };
        let runtime = self.runtime.get_or_init(start).as_ref();
        runtime.ok_or_else(|| Error::OutOfMemory("the host has no room for the threads that make requests".into()))
    }
}

struct Answer<T> {
    outcome: OnceLock<Result<T, Failure>>,
    waiting: Mutex<()>,
    arrived: Condvar,
}

/// Work on the runtime, which stops when this is dropped.
pub struct Task<T> {
    answer: Arc<Answer<T>>,
    /// With the process in which it runs.
    running: Option<(AbortHandle, u32)>,
}

impl<T: Send + Sync + 'static> Task<T> {
    fn with_outcome(outcome: OnceLock<Result<T, Failure>>) -> Self {
        Self { answer: Arc::new(Answer { outcome, waiting: Mutex::new(()), arrived: Condvar::new() }), running: None }
    }

    pub fn done(value: T) -> Self {
        Self::with_outcome(Ok(value).into())
    }

    pub fn spawn(work: impl Future<Output = Result<T, Failure>> + Send + 'static) -> Result<Self> {
        let mut task = Self::with_outcome(OnceLock::new());
        let answer = task.answer.clone();
        let running = Network::get().runtime()?.spawn(async move {
            let bug = |payload| Err(Failure::Internal(panics::error_of_payload(payload).to_string()));
            _ = answer.outcome.set(AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(bug));
            let _waiting = answer.waiting.lock();
            answer.arrived.notify_all();
        });
        task.running = Some((running.abort_handle(), std::process::id()));
        Ok(task)
    }

    pub fn outcome(&self) -> Option<&Result<T, Failure>> {
        self.answer.outcome.get()
    }

    /// Whether it has succeeded, or still may.
    pub fn is_promising(&self) -> bool {
        self.outcome().map_or_else(|| self.runs_here(), Result::is_ok)
    }

    /// Lets the work go on without anybody waiting for it.
    pub fn detach(&mut self) {
        self.running = None;
    }

    /// Sees Ctrl-C. `name` is for the message of a failure.
    pub fn wait(&self, progress: &Progress, name: &str) -> Result<&T> {
        loop {
            match self.wait_briefly() {
                Some(outcome) => return outcome.as_ref().map_err(|failure| failure.clone().at(name)),
                None => progress.advance(0)?,
            }
        }
    }

    pub fn wait_briefly(&self) -> Option<&Result<T, Failure>> {
        if self.outcome().is_none() {
            let mut waiting = self.answer.waiting.lock();
            self.answer.arrived.wait_while_for(&mut waiting, |()| self.outcome().is_none(), PATIENCE);
        }
        self.outcome()
    }
}

impl<T> Task<T> {
    /// False in a forked child.
    pub fn runs_here(&self) -> bool {
        self.running.as_ref().is_some_and(|(_, process)| *process == std::process::id())
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        if self.answer.outcome.get().is_none()
            && self.runs_here()
            && let Some((running, _)) = &self.running
        {
            running.abort();
        }
    }
}

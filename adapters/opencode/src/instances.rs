//! When the server's instance for a directory is thrown away.
//!
//! Its language servers and MCP servers may have died since its last run, or sit in a worktree that
//! has been made anew. OpenCode does not start those again, but a new instance does.

use std::cell::RefCell;
use std::collections::{BTreeSet, VecDeque};
use std::rc::Rc;

use adapter_sdk::{Once, Watched};

use crate::api::{Api, Major};

/// Each one holds file watchers and perhaps processes, and every worktree is another directory.
const MAX_IDLE_INSTANCES: usize = 16;
const DISPOSAL_LIMIT_MS: u64 = 10_000;

#[derive(Default)]
pub struct Instances {
    /// The least recently used first.
    known: RefCell<VecDeque<Known>>,
    disposing: Rc<Watched<BTreeSet<String>>>,
}

struct Known {
    directory: String,
    users: std::rc::Weak<Once<()>>,
}

/// Keeps an instance from being thrown away.
pub type Claim = Rc<Once<()>>;

impl Instances {
    /// Makes the directory's instance fit for a run.
    pub async fn claim(&self, api: &Api) -> Claim {
        let earlier = self.forget(&api.directory);
        let used_before = earlier.is_some();
        let claim = earlier.and_then(|known| known.users.upgrade()).unwrap_or_default();
        let known = Known { directory: api.directory.clone(), users: Rc::downgrade(&claim) };
        self.known.borrow_mut().push_back(known);
        self.evict(api);

        let (instance, disposing) = (api.clone(), self.disposing.clone());
        let prepare = async move {
            disposing.until(|all| (!all.contains(&instance.directory)).then_some(())).await;
            if used_before
                && per_major!(instance.major, has_processes(&instance).await).unwrap_or(true)
            {
                disposing.update(|all| all.insert(instance.directory.clone()));
                dispose(instance, disposing).await;
            }
        };
        claim.get(&api.host, prepare).await;
        claim
    }

    pub fn disposed(&self, directory: &str) {
        self.disposing.update(|all| all.remove(directory));
    }

    fn forget(&self, directory: &str) -> Option<Known> {
        let mut known = self.known.borrow_mut();
        let index = known.iter().position(|known| known.directory == directory)?;
        known.remove(index)
    }

    fn evict(&self, api: &Api) {
        let idle: Vec<String> = (self.known.borrow().iter())
            .filter(|known| known.users.strong_count() == 0)
            .map(|known| known.directory.clone())
            .collect();
        for directory in idle.iter().rev().skip(MAX_IDLE_INSTANCES) {
            self.forget(directory);
            self.disposing.update(|all| all.insert(directory.clone()));
            api.host
                .detach(dispose(Api::new(&api.host, api.major, directory), self.disposing.clone()));
        }
    }
}

/// OpenCode 1 answers first, and says in an event when it is done.
async fn dispose(api: Api, disposing: Rc<Watched<BTreeSet<String>>>) {
    let dispose = async {
        if per_major!(api.major, dispose(&api).await).is_ok() && api.major == Major::One {
            disposing.until(|all| (!all.contains(&api.directory)).then_some(())).await;
        }
    };
    api.host.within(DISPOSAL_LIMIT_MS, dispose).await;
    disposing.update(|all| all.remove(&api.directory));
}

//! Calls that go on in the background, which the client looks in on without waking its model.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use rmcp::ErrorData;
use rmcp::model::{CallToolResult, GetTaskResult, Task};
use rmcp::task_manager::{TaskExit, TaskManager, TaskOptions};

use super::Caller;
use super::elicitation::Route;

const MAX_ENDED: usize = 1024;

/// Each task has a manager of its own. One for all would forget a task only by a time limit, which
/// would also end a long wait.
#[derive(Clone, Default)]
pub struct Tasks(Arc<Mutex<Known>>);

#[derive(Default)]
struct Known {
    tasks: HashMap<String, (TaskManager, Caller)>,
    ended: VecDeque<String>,
}

impl Tasks {
    pub fn spawn<F>(&self, can_ask: bool, call: impl FnOnce(Caller) -> F) -> Task
    where
        F: Future<Output = CallToolResult> + Send + 'static,
    {
        let (manager, tasks) = (TaskManager::new(), self.clone());
        manager.spawn(TaskOptions::new().with_ttl_ms(None), |context| {
            let id = context.task_id().to_owned();
            let route = can_ask.then(|| Arc::new(Route::Task(context.clone())));
            let caller = Caller { is_task: true, route, ..Caller::default() };
            self.0.lock().tasks.insert(id.clone(), (manager.clone(), caller.clone()));
            let call = call(caller);
            Box::pin(async move {
                let outcome = tokio::select! {
                    biased;
                    () = context.cancelled() => Err(TaskExit::Cancelled),
                    result = call => Ok(result),
                };
                tasks.retire(id);
                outcome
            })
        })
    }

    pub fn get(&self, id: &str) -> Result<GetTaskResult, ErrorData> {
        let (manager, caller) = self.find(id)?;
        let mut state = manager.get_task(id)?;
        state.task.status_message = caller.progress().filter(|_| !state.status().is_terminal());
        Ok(GetTaskResult::new(state))
    }

    pub fn manager(&self, id: &str) -> Result<TaskManager, ErrorData> {
        Ok(self.find(id)?.0)
    }

    fn find(&self, id: &str) -> Result<(TaskManager, Caller), ErrorData> {
        let unknown =
            || ErrorData::invalid_params("there is no such task; make the call again", None);
        self.0.lock().tasks.get(id).cloned().ok_or_else(unknown)
    }

    fn retire(&self, id: String) {
        let mut known = self.0.lock();
        known.ended.push_back(id);
        if known.ended.len() > MAX_ENDED
            && let Some(oldest) = known.ended.pop_front()
        {
            known.tasks.remove(&oldest);
        }
    }
}

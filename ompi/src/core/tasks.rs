//! Requests that are more than one message: non-blocking collectives and their like.
//!
//! A task moves on whenever the program waits or tests for anything. The service thread leaves
//! tasks alone, since they may call the program's own functions.

use std::any::Any;
use std::collections::VecDeque;

use super::{Core, CoreGuard};
use crate::Result;
use crate::mtl::Mtl;
use crate::request::{Action, CommId, Request, RequestId, Stage, Status};

/// The work behind a request.
pub trait Task: Any + Send {
    /// Does what can be done without waiting. It gives the outcome once all is done.
    fn advance(&mut self, core: &mut CoreGuard<'_>) -> Option<Result<Status>>;

    /// Begins each round of a persistent request.
    fn restart(&mut self, _: &mut Core) -> Result<()> {
        Ok(())
    }

    /// Gives back what the task holds in the core, once no round will follow.
    fn release(&mut self, _: &mut Core) {}

    /// Whether it waits for something other than a frame, which would not wake a sleeping process.
    fn must_be_polled(&self) -> bool {
        false
    }
}

#[derive(Default)]
pub(crate) struct Tasks {
    /// The tasks by their requests' numbers. A task is taken out while it advances.
    all: Vec<Option<Box<dyn Task>>>,
    running: VecDeque<RequestId>,
}

impl Tasks {
    #[inline(always)]
    pub fn are_idle(&self) -> bool {
        self.running.is_empty()
    }

    fn get(&self, id: RequestId) -> Option<&dyn Task> {
        self.all.get(id.0 as usize)?.as_deref()
    }

    /// The place of a request's task.
    #[inline]
    fn slot(&mut self, id: RequestId) -> &mut Option<Box<dyn Task>> {
        let index = id.0 as usize;
        if index >= self.all.len() {
            self.all.resize_with(index + 1, || None);
        }
        &mut self.all[index]
    }

    /// Whether a task stands behind this request.
    pub fn has(&self, id: RequestId) -> bool {
        self.get(id).is_some()
    }

    pub fn must_be_polled(&self) -> bool {
        self.running.iter().filter_map(|&id| self.get(id)).any(|task| task.must_be_polled())
    }
}

impl Core {
    fn insert_task_request(&mut self, comm: CommId, persistent: bool) -> RequestId {
        self.mtl
            .requests_mut()
            .insert(Request { persistent, ..Request::without_peer(Action::Task, comm) })
    }

    /// A request that is pending until [`Core::close_request`]. Its errors are those of `comm`.
    pub fn open_request(&mut self, comm: CommId) -> RequestId {
        let id = self.insert_task_request(comm, false);
        self.mtl.requests_mut().activate(id, Stage::Working);
        id
    }

    /// Completes a request that [`Core::open_request`] made.
    pub fn close_request(&mut self, id: RequestId, outcome: Result<Status>) {
        assert_eq!(self.mtl.requests()[id].stage, Stage::Working);
        let requests = self.mtl.requests_mut();
        match outcome {
            Ok(status) => {
                requests[id].status = status;
                requests.complete(id);
            }
            Err(error) => requests.fail(id, error),
        }
    }

    /// A request that is complete already.
    pub fn closed_request(&mut self, comm: CommId, outcome: Result<Status>) -> RequestId {
        let id = self.open_request(comm);
        self.close_request(id, outcome);
        id
    }

    /// An inactive persistent request, each start of which runs `task` again.
    pub fn persistent_task(&mut self, comm: CommId, task: impl Task) -> RequestId {
        let id = self.insert_task_request(comm, true);
        *self.tasks.slot(id) = Some(Box::new(task));
        id
    }

    /// The task behind a request, if it is of this type.
    pub fn task_mut<T: Task>(&mut self, id: RequestId) -> Option<&mut T> {
        (self.tasks.all.get_mut(id.0 as usize)?.as_deref_mut()? as &mut dyn Any).downcast_mut()
    }

    /// Releases the task of a request that is being freed. A round under way is finished first.
    pub(crate) fn free_task(&mut self, id: RequestId) {
        self.mtl.requests_mut()[id].persistent = false;
        if !self.is_pending(id)
            && let Some(mut task) = self.tasks.slot(id).take()
        {
            task.release(self);
        }
    }
}

impl CoreGuard<'_> {
    /// Starts `task`, behind a new request whose errors are those of `comm`.
    pub fn start_task(&mut self, comm: CommId, task: impl Task) -> RequestId {
        let id = self.open_request(comm);
        self.advance_task(id, Box::new(task));
        id
    }

    /// Starts a round of an inactive persistent task.
    pub(crate) fn restart_task(&mut self, id: RequestId) -> Result<()> {
        let mut task = self.tasks.slot(id).take().expect("a persistent request keeps its task");
        if let Err(error) = task.restart(self) {
            *self.tasks.slot(id) = Some(task);
            return Err(error);
        }
        self.mtl.requests_mut().activate(id, Stage::Working);
        self.advance_task(id, task);
        Ok(())
    }

    /// Advances a task, and says whether it is done.
    fn advance_task(&mut self, id: RequestId, mut task: Box<dyn Task>) -> bool {
        let Some(outcome) = task.advance(self) else {
            *self.tasks.slot(id) = Some(task);
            self.tasks.running.push_back(id);
            return false;
        };
        match self.mtl.requests()[id].persistent {
            true => *self.tasks.slot(id) = Some(task),
            false => task.release(self),
        }
        self.close_request(id, outcome);
        true
    }

    /// Gives each task a turn, and says whether any was completed.
    #[inline(never)]
    pub(crate) fn advance_tasks(&mut self) -> bool {
        let mut completed = false;
        for _ in 0..self.tasks.running.len() {
            let Some(id) = self.tasks.running.pop_front() else { break };
            let task = self.tasks.slot(id).take().expect("a running request has its task");
            completed |= self.advance_task(id, task);
        }
        completed
    }
}

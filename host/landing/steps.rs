//! The steps of one run's landing.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tokio::sync::Mutex;

use super::bench::Bench;
use super::helper::{self, Outcome};
use super::hooks::{Hooks, Judged, Refusal};
use super::intent::{self, Intent, Landed};
use super::message;
use super::note::Passed;
use super::objects::{self, Point};
use super::place::Place;
use super::queue::Stage;
use super::removal::{self, Removal};
use super::target::{self, Target};
use super::thread::Thread;
use super::unfit;
use crate::checks::{self, Site};
use crate::git::{Changes, Checkout, Git, Guard, Worktree, losses, name_some};
use crate::leases::{Claim, Lease, Leases, Request};
use crate::sandbox::Commands;

pub struct Job {
    pub run_id: String,
    pub worktree: Worktree,
    pub target: Target,
    pub message: String,
    /// Whether the subjects of the agent's own commits go below the message.
    pub list_subjects: bool,
    /// The run's `setup` command and its directory. Hooks need what it installs.
    pub setup: Option<(String, PathBuf)>,
    /// Tells its check from any other.
    pub check: String,
    pub parallel_checks: usize,
    pub guard: Guard,
    pub commands: Arc<Commands>,
    pub leases: Leases,
    pub owner_lock: Arc<File>,
    pub state_directory: PathBuf,
}

/// The order is [`combine`](Self::combine), the caller's check, [`prepare`](Self::prepare),
/// [`advance`](Self::advance), and always [`finish`](Self::finish). Any future but the last two may be dropped.
#[derive(Clone)]
pub struct Landing {
    job: Arc<Job>,
    state: Arc<Mutex<State>>,
}

#[derive(Debug)]
pub enum Combined {
    /// The target has all of the work.
    Nothing,
    Ready {
        files_changed: bool,
        target_moved: bool,
    },
    /// The run has left the queue.
    SendBack {
        cause: Cause,
        prompt: String,
    },
    Failed(String),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    Conflict,
    Hook,
}

#[derive(Debug)]
pub enum Prepared {
    Ready(Intent),
    /// Combine again.
    Stale,
    Nothing,
    Failed(String),
}

#[derive(Debug)]
pub enum Advanced {
    Landed { landed: Landed, changes: Changes },
    Stale,
    Failed(String),
}

#[derive(Debug, Default)]
pub struct Finished {
    /// Absent if the work did not land.
    pub removal: Option<Removal>,
    /// Present if the files were moved, as a baseline would then count the target's commits too.
    pub changes: Option<Changes>,
    pub warnings: Vec<String>,
}

#[derive(Default)]
struct State {
    bench: Option<Bench>,
    place: Option<Place>,
    /// On the checkout that has the target.
    lease: Option<(PathBuf, Lease)>,
    candidate: Option<Candidate>,
    /// That of the candidate before.
    last_tree: Option<String>,
    /// What the caller has not been told yet.
    files_changed: bool,
    has_asked_for_setup: bool,
    has_moved_files: bool,
    /// The agent was asked for another message, which it gives by committing.
    is_message_refused: bool,
    reworded: Option<String>,
    /// Untracked ones in the worktree.
    repositories: Vec<PathBuf>,
    /// The target has all of this tree, which is what the files were.
    delivered: Option<String>,
}

struct Candidate {
    onto: Point,
    tree: String,
    /// The check ran on files that may not be `tree`.
    is_outdated: bool,
    message: String,
}

impl Landing {
    pub fn new(job: Job) -> Landing {
        Landing { job: Arc::new(job), state: Arc::default() }
    }

    /// Waits for the branch's turn, puts the work on its tip in the worktree, and runs the hooks.
    pub async fn combine(&self) -> Combined {
        let mut state = self.state.lock().await;
        let combined = state
            .combine(&self.job)
            .await
            .unwrap_or_else(|cause| Combined::Failed(failure(&self.job, &cause)));
        if !matches!(combined, Combined::Ready { .. }) {
            state.return_to_agent();
        }
        combined
    }

    /// Whether the check has passed, in an earlier run, on the very files that are to land.
    pub async fn has_passed(&self) -> bool {
        let state = self.state.lock().await;
        let passed = state.bench.as_ref().and_then(|bench| bench.note.passed.as_ref());
        let both = passed.zip(state.candidate.as_ref());
        both.is_some_and(|(passed, next)| {
            passed.tree == next.tree && passed.check == self.job.check
        })
    }

    /// A check has run, and left the files as `tree`, if that is known.
    pub async fn note_check(&self, tree: Option<&str>) {
        if let Some(candidate) = &mut self.state.lock().await.candidate {
            candidate.is_outdated = tree != Some(&candidate.tree);
        }
    }

    /// For a failed check. False if the fault may lie in work that it was put on, and that did not land.
    pub async fn step_aside(&self) -> bool {
        let mut state = self.state.lock().await;
        let is_own = state.is_own_failure(&self.job).await.unwrap_or(false);
        if is_own {
            state.return_to_agent();
        }
        is_own
    }

    /// Waits for those ahead and for the checkout, and makes the commit.
    pub async fn prepare(&self) -> Prepared {
        let mut state = self.state.lock().await;
        state.prepare(&self.job).await.unwrap_or_else(|cause| {
            state.leave();
            Prepared::Failed(failure(&self.job, &cause))
        })
    }

    /// Moves the branch, and the checkout that has it.
    pub async fn advance(&self, intent: &Intent) -> Advanced {
        let (job, mut state) = (&self.job, self.state.lock().await);
        let outcome = helper::start(intent, &job.guard, &job.owner_lock).await;
        // The next in the queue must find the checkout free.
        if let Some((_, lease)) = state.lease.take() {
            lease.release().await.ok();
        }
        let cause = match outcome {
            Ok(Outcome::Stale) => return Advanced::Stale,
            Ok(Outcome::Moved) => None,
            Ok(Outcome::Refused(cause)) => Some(cause),
            Err(error) => match intent::recover(intent).await {
                recovered if recovered.landed.is_some() && recovered.left.is_none() => None,
                recovered => Some(recovered.left.unwrap_or(format!("{error:#}"))),
            },
        };
        state.leave();
        if let Some(cause) = cause {
            return Advanced::Failed(failure(job, &cause));
        }
        state.delivered = state.candidate.take().map(|candidate| candidate.tree);
        let landed = Landed { branch: intent.branch.clone(), commit: intent.commit.clone() };
        Advanced::Landed { landed, changes: intent.changes().await.unwrap_or_default() }
    }

    /// Once no process of the run is left, and before its leases go. Removes the worktree if its work has landed.
    pub async fn finish(&self) -> Finished {
        let (job, mut state) = (&self.job, self.state.lock().await);
        state.leave();
        let Some(mut bench) = state.bench.take() else { return Finished::default() };
        if let Some(tree) = &state.delivered {
            let (removal, unlanded) =
                removal::after_landing(&mut bench, tree, &job.target.branch, &job.run_id).await;
            let warning = (!state.repositories.is_empty()).then(|| {
                let names = name_some(&state.repositories);
                format!(
                    "repositories inside the worktree that are no submodules did not land ({names})"
                )
            });
            let warnings = warning.into_iter().chain(unlanded).collect();
            return Finished { removal: Some(removal), changes: None, warnings };
        }
        // If this fails, the note has whoever comes next try again.
        if bench.settle().await.is_ok() {
            bench.unstack().await.ok();
        }
        let changes = match state.has_moved_files {
            true => Some(job.thread().changes().await.unwrap_or_default()),
            false => None,
        };
        let saved = &bench.note.saved_files;
        let warning = (!saved.is_empty()).then(|| {
            format!("files that the target's or a hook replaced are saved as {}", name_some(saved))
        });
        Finished { removal: None, changes, warnings: Vec::from_iter(warning) }
    }
}

impl Job {
    fn thread(&self) -> Thread<'_> {
        let Job { worktree, guard, run_id, state_directory, .. } = self;
        Thread { worktree, guard, run_id, state_directory }
    }

    fn site(&self) -> Site<'_> {
        Site {
            commands: &self.commands,
            run_id: &self.run_id,
            cwd: &self.worktree.path,
            worktree: Some(&self.worktree),
            baseline: None,
            guard: &self.guard,
            state_directory: &self.state_directory,
        }
    }
}

impl State {
    async fn combine(&mut self, job: &Job) -> Result<Combined> {
        let branch = &job.target.branch;
        ensure!(
            *branch != job.worktree.branch,
            "that is the worktree's own branch; give another targetBranch"
        );
        if self.bench.is_none() {
            let source =
                Checkout::at(&job.worktree.repository).context("the repository is gone")?;
            let (queues, level) = (job.state_directory.join("queues"), job.commands.level() as u8);
            self.place = Some(Place::new(&queues, &source.common_dir, branch, level));
            self.bench = Some(job.thread().bench().await?);
        }
        loop {
            let (bench, place) =
                self.bench.as_mut().zip(self.place.as_mut()).context("no worktree")?;
            // Joining comes first, so that landings are served in the order in which they were asked for.
            if *place.stage() != Stage::Aside {
                place.enter(Stage::Waiting).await?;
            }
            self.last_tree = self.candidate.take().map(|it| it.tree).or(self.last_tree.take());
            bench.settle().await?;
            let (work, hooks, leftovers) = tokio::try_join!(
                bench.work(),
                Hooks::of(bench),
                losses::leftovers(&bench.git, &bench.worktree, &job.guard)
            )?;
            leftovers.ensure_no_nested_work()?;
            if let Some(prompt) = unfit::prompt(bench, &work, branch).await? {
                return Ok(Combined::SendBack { cause: Cause::Conflict, prompt });
            }
            bench.set_aside_dropped(&work).await?;
            self.repositories.clone_from(&work.repositories);
            if self.is_message_refused {
                self.reworded = bench.own_message(&work).await?.or(self.reworded.take());
            }
            bench.note.left_out.extend(work.staged_byproducts.iter().cloned());
            if work.tree == work.base.tree && work.is_on_base() {
                self.delivered = Some(work.tree);
                return Ok(Combined::Nothing);
            }

            let support = place.turn(job.parallel_checks).await?;
            place.enter(Stage::Waiting).await?;
            let tip = objects::tip(&bench.source, branch).await?;
            let onto = support.filter(|point| point.tree != tip.tree).unwrap_or(tip.clone());
            let stacked_on = (onto != tip).then_some(tip.commit);
            let merged = bench.merge(&work, &onto).await?;
            let (mut tree, is_empty) =
                (merged.tree.clone(), merged.tree == onto.tree && merged.conflicts.is_none());
            if stacked_on.is_some() && (is_empty || merged.conflicts.is_some()) {
                // Either means nothing until those ahead have landed.
                place.enter(Stage::Aside).await?;
                continue;
            }
            if is_empty {
                self.delivered = Some(work.tree);
                return Ok(Combined::Nothing);
            }
            if job.parallel_checks > 1 && merged.conflicts.is_none() && !hooks.exist() {
                offer(bench, place, &onto, &tree).await?;
            }
            let subjects = match job.list_subjects && self.reworded.is_none() {
                true => bench.subjects(&work, &onto.commit).await?,
                false => Vec::new(),
            };
            let text = self.reworded.as_ref().unwrap_or(&job.message);
            let mut message = message::compose(text, &subjects, &job.run_id);
            self.files_changed |= tree != work.tree;
            self.has_moved_files |= tree != work.tree;
            let is_in_place = work.base.commit == onto.commit && work.is_on_own_branch;
            if !is_in_place || hooks.exist() {
                self.has_asked_for_setup &= work.base.tree == onto.tree;
                bench.shift(&work, merged, &onto, stacked_on).await?;
                if let Some(conflicts) = &bench.note.conflicts {
                    let lines: Vec<_> = conflicts.list.iter().map(|it| it.text.clone()).collect();
                    let versions = conflicts.copy_versions(&bench.git, &bench.git_dir).await;
                    let prompt = conflicts.prompt(branch, &lines, versions.as_deref());
                    return Ok(Combined::SendBack { cause: Cause::Conflict, prompt });
                }
            }
            if hooks.exist() {
                if let Some((command, cwd)) = &job.setup
                    && bench.note.needs_setup
                    && !self.has_asked_for_setup
                {
                    if !checks::set_up(&Site { cwd, ..job.site() }, command).await?.passed {
                        // The caller meets the same failure. With no candidate, nothing can land.
                        return Ok(Combined::Ready { files_changed: true, target_moved: true });
                    }
                    self.has_asked_for_setup = true;
                }
                match hooks.run(bench, &job.commands, &tree, &message).await? {
                    Judged::Passed { tree: judged, message: edited } => {
                        self.files_changed |= judged != tree;
                        self.is_message_refused = false;
                        (tree, message) = (judged, message::sealed(&edited, &job.run_id));
                    }
                    Judged::Refused(Refusal { prompt, is_of_message }) => {
                        (self.files_changed, self.is_message_refused) = (true, is_of_message);
                        match self.is_own_failure(job).await? {
                            true => return Ok(Combined::SendBack { cause: Cause::Hook, prompt }),
                            false => continue,
                        }
                    }
                }
                if job.parallel_checks > 1 {
                    offer(bench, place, &onto, &tree).await?;
                }
            }
            // A person takes no lease, and may have edited the files since the check.
            self.files_changed |= self.last_tree.take().is_some_and(|last| last != tree);
            self.candidate = Some(Candidate { onto, tree, is_outdated: false, message });
            let target_moved = bench.note.needs_setup && !self.has_asked_for_setup;
            self.has_asked_for_setup = true;
            let files_changed = std::mem::take(&mut self.files_changed);
            return Ok(Combined::Ready { files_changed, target_moved });
        }
    }

    async fn is_own_failure(&mut self, job: &Job) -> Result<bool> {
        let (Some(bench), Some(place)) = (&mut self.bench, &mut self.place) else {
            return Ok(true);
        };
        if bench.note.stacked_on.is_none() {
            return Ok(true);
        }
        self.lease = None;
        place.enter(Stage::Aside).await?;
        place.turn(1).await?;
        let tip = objects::tip(&bench.source, &job.target.branch).await?;
        let work = bench.work().await?;
        if tip.tree != work.base.tree {
            self.files_changed = true;
            // Guidance may come next, and the agent is to see no work but its own.
            return bench.unstack().await.map(|()| false);
        }
        // The same files, but now on a commit of the target's.
        let merged = bench.merge(&work, &tip).await?;
        bench.shift(&work, merged, &tip, None).await.map(|()| true)
    }

    async fn prepare(&mut self, job: &Job) -> Result<Prepared> {
        let (Some(bench), Some(place), Some(candidate)) =
            (&mut self.bench, &mut self.place, &mut self.candidate)
        else {
            return Ok(Prepared::Stale);
        };
        if candidate.is_outdated {
            candidate.tree = bench.worktree.files(&bench.git).await?.tree;
        }
        if job.parallel_checks > 1 {
            offer(bench, place, &candidate.onto, &candidate.tree).await?;
        }
        if !place.becomes_first(&candidate.onto.tree).await? {
            return Ok(Prepared::Stale);
        }
        let (repository, branch) = (&job.worktree.repository, &job.target.branch);
        let (tip, follower) = tokio::try_join!(
            objects::tip(&bench.source, branch),
            target::follower(repository, branch)
        )?;
        if tip.tree != candidate.onto.tree {
            return Ok(Prepared::Stale);
        }
        if tip.tree == candidate.tree {
            self.delivered = Some(tip.tree);
            self.leave();
            return Ok(Prepared::Nothing);
        }
        let top = follower.as_ref().map(|follower| &follower.top);
        if self.lease.as_ref().map(|(held, _)| held) != top {
            self.lease = None;
            if let Some(top) = top {
                let request = Request {
                    overtakes: true,
                    ignores: vec![job.run_id.clone()],
                    ..Request::new(format!("{}/checkout", job.run_id), vec![Claim::writing(top)])
                };
                let mut lease = job.leases.request(request).await?;
                let has_to_wait = !lease.is_held();
                if has_to_wait {
                    place.leave();
                    lease.granted().await?;
                }
                // It is kept on the way through the queue again, or a busy checkout would never be free in time.
                self.lease = Some((top.clone(), lease));
                if has_to_wait {
                    return Ok(Prepared::Stale);
                }
            }
        }
        // From the person's checkout: signing runs a program, so no setting of the worktree's may count.
        let git = Git::at(repository).offline().setting("i18n.commitEncoding", "UTF-8");
        let signing = if job.target.signs { "--gpg-sign" } else { "--no-gpg-sign" };
        let call = git.call("commit-tree", &[signing, "-p", &tip.commit, &candidate.tree]);
        let commit = call.input(candidate.message.clone().into()).text().await?;
        let intent = Intent {
            run_id: job.run_id.clone(),
            repository: repository.clone(),
            branch: branch.clone(),
            parent: tip.commit,
            commit,
            follower,
        };
        (bench.note.intent, bench.note.needs_setup) = (Some(intent.clone()), false);
        bench.note.passed = Some(Passed { tree: candidate.tree.clone(), check: job.check.clone() });
        bench.save_note()?;
        Ok(Prepared::Ready(intent))
    }

    /// What the agent does next is checked before it is combined, so it is no news to the caller.
    fn return_to_agent(&mut self) {
        (self.candidate, self.last_tree) = (None, None);
        self.leave();
    }

    fn leave(&mut self) {
        self.lease = None;
        self.place.iter_mut().for_each(Place::leave);
    }
}

/// Lets the next in the queue build on `tree`.
async fn offer(bench: &Bench, place: &mut Place, onto: &Point, tree: &str) -> Result<()> {
    if matches!(place.stage(), Stage::Offering(point) if point.tree == tree) {
        return Ok(());
    }
    let commit =
        objects::own_commit(&bench.git, tree, &[&onto.commit], "Work that is being checked")
            .await?;
    place.enter(Stage::Offering(Point { commit, tree: tree.to_owned() })).await
}

fn failure(job: &Job, cause: &dyn std::fmt::Display) -> String {
    let (branch, place) = (&job.target.branch, job.worktree.path.display());
    format!(
        "cannot land on {branch}: {cause:#}. The work is kept in {place}, and can be landed again"
    )
}

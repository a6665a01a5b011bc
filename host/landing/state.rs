//! How far one run's landing has come, and the way from its work to a commit that is ready.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;

use super::bench::Bench;
use super::helper::Helper;
use super::hooks::{Hooks, Judged, Refusal};
use super::intent::Intent;
use super::job::{Cause, Combined, Job, Prepared};
use super::note::Passed;
use super::objects::{self, Point};
use super::place::Place;
use super::queue::Stage;
use super::{message, target, unfit};
use crate::checks::{self, Site};
use crate::git::{Checkout, Git, losses};
use crate::leases::{Claim, Lease, Request};

/// The last that this process made for a target, and so most likely the next landing's parent.
static NEWEST_COMMIT: Mutex<Option<Point>> = Mutex::new(None);

#[derive(Default)]
pub struct State {
    pub bench: Option<Bench>,
    place: Option<Place>,
    /// On the checkout that has the target.
    pub lease: Option<(PathBuf, Lease)>,
    pub candidate: Option<Candidate>,
    pub helper: Option<Helper>,
    /// That of the candidate before.
    last_tree: Option<String>,
    /// What the caller has not been told yet.
    files_changed: bool,
    has_asked_for_setup: bool,
    pub has_moved_files: bool,
    /// The agent was asked for another message, which it gives by committing.
    is_message_refused: bool,
    reworded: Option<String>,
    /// Untracked ones in the worktree.
    pub repositories: Vec<PathBuf>,
    /// The target has all of this tree, which is what the files were.
    pub delivered: Option<String>,
}

pub struct Candidate {
    onto: Point,
    pub tree: String,
    /// The check ran on files that may not be `tree`.
    pub is_outdated: bool,
    message: String,
}

impl State {
    pub async fn combine(&mut self, job: &Job) -> Result<Combined> {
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
            place.give_way(job.parallel_checks).await?;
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
            let newest = NEWEST_COMMIT.lock().clone();
            let tip = bench.tip(branch, &[Some(&work.base), newest.as_ref()]).await?;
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

    pub async fn is_own_failure(&mut self, job: &Job) -> Result<bool> {
        let (Some(bench), Some(place)) = (&mut self.bench, &mut self.place) else {
            return Ok(true);
        };
        if bench.note.stacked_on.is_none() {
            return Ok(true);
        }
        self.lease = None;
        bench.confine_anew().await?;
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

    pub async fn prepare(&mut self, job: &Job) -> Result<Prepared> {
        let (Some(bench), Some(place), Some(candidate)) =
            (&mut self.bench, &mut self.place, &mut self.candidate)
        else {
            return Ok(Prepared::Stale);
        };
        if candidate.is_outdated {
            bench.confine_anew().await?;
            candidate.tree = bench.worktree.files(&bench.git).await?.tree;
        }
        if job.parallel_checks > 1 {
            offer(bench, place, &candidate.onto, &candidate.tree).await?;
        }
        if !place.becomes_first(&candidate.onto.tree).await? {
            return Ok(Prepared::Stale);
        }
        let (repository, branch) = (&job.worktree.repository, &job.target.branch);
        let tip = bench.tip(branch, &[Some(&candidate.onto)]).await?;
        let follower = target::follower(repository, branch).await?;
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
        // It gets ready while the commit is made and the journal notes it.
        self.helper = Some(Helper::start(&job.owner_lock)?);
        // From the person's checkout: signing runs a program, so no setting of the worktree's may count.
        let git = Git::at(repository).offline().setting("i18n.commitEncoding", "UTF-8");
        let signing = if job.target.signs { "--gpg-sign" } else { "--no-gpg-sign" };
        let call = git.call("commit-tree", &[signing, "-p", &tip.commit, &candidate.tree]);
        let commit = call.input(candidate.message.clone().into()).text().await?;
        *NEWEST_COMMIT.lock() =
            Some(Point { commit: commit.clone(), tree: candidate.tree.clone() });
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
    pub fn return_to_agent(&mut self) {
        (self.candidate, self.last_tree) = (None, None);
        self.leave();
    }

    pub fn leave(&mut self) {
        (self.helper, self.lease) = (None, None);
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

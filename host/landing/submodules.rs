//! Moves a worktree's submodules along with its files. Left where they are, they would count as moved back.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::files;
use super::objects::{self, Difference};
use crate::git::{Checkout, Guard, Worktree, path_from};

struct Move<'a> {
    place: PathBuf,
    module: Checkout,
    from: Option<&'a str>,
    to: &'a str,
}

/// Brings each the commit that it is to move to, from the person's own copy.
pub async fn fetch(worktree: &Worktree, differences: &[Difference]) -> Result<()> {
    for Move { place, module, from, to } in moves(worktree, differences)? {
        if objects::resolve(&module.git(), [to]).await? != [None] {
            continue;
        }
        let source = worktree.repository.join(&place);
        // `git fetch` would run programs that the submodule's configuration names.
        let copy = async {
            let original = Checkout::at(&source).context("it is not checked out")?.git();
            let [shared] = objects::resolve(&original, [from.unwrap_or("-")]).await?;
            let wanted =
                format!("{to}\n{}", shared.map(|id| format!("^{id}\n")).unwrap_or_default());
            let pack = original.call("pack-objects", &["--quiet", "--revs", "--stdout"]);
            let pack = pack.input(wanted.into()).output().await?;
            module.git().call("index-pack", &["--stdin"]).input(pack).output().await
        };
        copy.await.with_context(|| {
            format!("the target has moved a submodule to {to}; fetch that in {}", source.display())
        })?;
    }
    Ok(())
}

pub async fn check_out(
    worktree: &Worktree,
    guard: &Guard,
    differences: &[Difference],
) -> Result<()> {
    for Move { module, to, .. } in moves(worktree, differences)? {
        let git = module.git().confining_filters(guard).await?;
        let options = ["--quiet", "--detach", "--no-recurse-submodules", to, "--"];
        git.call("checkout", &options).output().await?;
    }
    Ok(())
}

fn moves<'a>(worktree: &Worktree, differences: &'a [Difference]) -> Result<Vec<Move<'a>>> {
    let mut moves = Vec::new();
    for Difference { path, old, new } in differences {
        let Some(new) = new.as_ref().filter(|new| new.is_submodule()) else { continue };
        let place = path_from(path);
        let Some(module) = Checkout::at(&worktree.path.join(&place)) else { continue };
        // The agent can point the submodule's `.git` anywhere.
        let own = [&worktree.path, &worktree.checkout()?.git_dir];
        let is_own = |path: &PathBuf| own.iter().any(|folder| path.starts_with(folder));
        ensure!(
            [&module.top, &module.git_dir, &module.common_dir].into_iter().all(is_own),
            "the submodule {} has its repository outside the worktree",
            place.display()
        );
        files::ensure_no_links(&module.git_dir)?;
        moves.push(Move { place, module, from: old.as_ref().map(|old| &*old.id), to: &new.id });
    }
    Ok(moves)
}

//! Turns a run's terms into the policy that judges it, and the sandbox that confines it.

use std::path::PathBuf;

use crate::config::Config;
use crate::leases::Mode;
use crate::plugins::Backend;
use crate::policy::{Policy, Root};
use crate::process::sandbox::Sandbox;
use crate::record::Terms;
use crate::settings::Settings;
use crate::{git, paths, private};

/// The rules that follow from where a run works. Its arguments add the rest.
pub fn policy(terms: &Terms, backend: &Backend, settings: &Settings) -> Policy {
    let root = |root: crate::record::Resource| Root {
        path: root.key.into(),
        exclusive: root.mode == Mode::Exclusive,
    };
    let own = settings.own_directories().into_iter().chain(settings.own_files());
    Policy {
        roots: terms.roots().into_iter().map(root).collect(),
        sandboxed: terms.sandbox,
        references: backend
            .locate_all(backend.manifest().agent.reference.iter().chain(&backend.config.reference)),
        protected: own.map(paths::real_or_same).collect(),
        worktree: terms.worktree.as_ref().map(|worktree| worktree.path.clone()),
        ..Policy::default()
    }
}

pub fn is_trusted(terms: &Terms, config: &Config, is_maintenance: bool) -> bool {
    // Maintenance is not sandboxed, so it must not load what a confined agent may have written.
    if is_maintenance && terms.sandbox {
        return false;
    }
    let in_repository = terms.worktree.as_ref().and_then(|worktree| {
        Some(worktree.repository.join(terms.cwd.strip_prefix(&worktree.path).ok()?))
    });
    let directory = in_repository.as_ref().unwrap_or(&terms.cwd);
    config
        .trusted_projects
        .iter()
        .any(|project| directory.starts_with(paths::real_or_same(project.clone())))
}

/// Call it under the run's lease: it creates the folders that the kernel needs as mount points.
pub fn furnish(
    sandbox: &mut Sandbox,
    policy: &Policy,
    backend: &Backend,
    config: &Config,
    settings: &Settings,
) {
    reveal_programs(sandbox, backend, settings);
    let (declared, configured) = (&backend.manifest().agent, &backend.config);
    let locate = |template: &String, is_folder: bool| {
        let path = backend.locate(template)?;
        if is_folder || template.ends_with('/') {
            let _ = private::create_directory(&path);
        }
        Some(path)
    };
    let all = |lists: [&Vec<String>; 2], is_folder| -> Vec<PathBuf> {
        lists.into_iter().flatten().filter_map(|template| locate(template, is_folder)).collect()
    };
    let agents_own = all([&declared.writable, &configured.writable], false);
    let mut read_only = all([&declared.protected, &configured.protected], false);
    all([&declared.scratch, &configured.scratch], true)
        .iter()
        .for_each(|folder| sandbox.scratch(folder));
    let users_own = config.sandbox.writable.iter().cloned().map(paths::real_or_same);
    for path in agents_own.into_iter().chain(users_own).filter(|path| !policy.is_protected(path)) {
        sandbox.writable(&path);
    }

    let mut roots: Vec<_> = policy.roots.iter().collect();
    roots.sort_by_key(|root| &root.path);
    for Root { path, exclusive } in roots {
        let is_writable = *exclusive && !policy.read_only && !policy.is_protected(path);
        if is_writable != sandbox.is_writable(path) && !path.exists() {
            let _ = std::fs::create_dir_all(path);
        }
        if is_writable {
            sandbox.writable(path);
            read_only.extend(git::code_paths(path));
        } else {
            sandbox.read_only(path);
        }
        if let Some(git::LinkedGitPaths { writable, protected }) = git::linked_git_paths(path) {
            writable.iter().for_each(|path| {
                if is_writable { sandbox.writable(path) } else { sandbox.reveal(path) }
            });
            read_only.extend(protected);
        }
    }

    // What does not exist cannot be made read-only, so an agent could be the one to create it.
    let folders = settings.own_directories().into_iter().map(paths::real_or_same);
    for folder in folders.filter(|folder| sandbox.is_writable(folder)) {
        let _ = private::create_directory(&folder);
    }
    for path in read_only.iter().chain(&policy.protected) {
        if sandbox.is_writable(path) {
            sandbox.read_only(path);
        }
    }
    // The sockets there could cancel other runs.
    sandbox.hide(&paths::real_or_same(settings.owners_directory()));
}

fn reveal_programs(sandbox: &mut Sandbox, backend: &Backend, settings: &Settings) {
    let search_path = std::env::var_os("PATH").unwrap_or_default();
    let program = backend.program().ok().flatten();
    let files = program
        .iter()
        .flat_map(|program| program.files.iter().map(|(_, file)| file).chain([&program.path]));
    let words =
        files.chain(&backend.config.command).map(PathBuf::from).filter(|word| word.is_absolute());
    let homes = [settings.home.clone(), settings.state_directory.clone()];
    for path in std::env::split_paths(&search_path).chain(words).chain(homes) {
        sandbox.reveal(&path);
        sandbox.reveal(&paths::real_or_same(path));
    }
}

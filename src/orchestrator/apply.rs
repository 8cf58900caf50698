//! Writing a run's change into the user's working tree: all of it, or nothing.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::Path;

use super::git::{Change, Checkout};
use super::memory::Memory;
use super::run::{Run, State};
use super::store::Store;
use crate::config::Config;
use crate::problem::{Problem, Result};
use crate::{files, platform};

/// Saves the run as soon as the files are written.
pub async fn apply(run: &mut Run, store: &Store) -> Result<()> {
    let (id, branch) = (run.id.clone(), run.branch());
    if run.checkout.branch(&branch).await?.is_some_and(|tip| tip.tree != run.head.tree) {
        let detail = format!("{branch} has changed since it was reviewed and checked");
        return Err(Problem::invalid(
            detail,
            format!("`gateway runs resume {id}` does both again."),
        ));
    }
    let conflict = |files: Vec<String>| {
        let detail = format!(
            "nothing was changed, since the run conflicts with your own {:.1000}",
            files.join(", ")
        );
        Problem::invalid(
            detail,
            format!("Put those aside and apply again, or commit them and `git merge {branch}`."),
        )
    };
    let _turn = store.take_turn("apply").await?;
    let shadow = run.checkout.shadow()?;
    let checkout = &shadow.checkout;
    // As a child of the base, so that the base is what both sides are compared with.
    let ours = checkout.snapshot(&run.base, "The working tree").await?;
    let merged = checkout.merge(&ours, &run.head).await?.map_err(conflict)?;
    let changes = checkout.changes(&ours.tree, &merged, &[]).await?;
    if let files @ [_, ..] = &in_the_way(&checkout.root, &changes)[..] {
        return Err(conflict(files.into()));
    }
    write(checkout, &changes, (&ours.tree, &merged)).await?;

    let mut reason = format!("applied to the working tree; {}", run.reason);
    if let Some(verdict) = run.progress.verdict.as_mut().filter(|_| merged != run.head.tree) {
        let doubt = verdict.doubt.get_or_insert(
            "your working tree changed meanwhile, and the two together were not checked".into(),
        );
        reason = format!("applied to the working tree; unverified: {doubt}");
    }
    run.stop(State::Applied, reason);
    store.save(run)
}

/// Claims are verified on the working tree, so those of a run can hold once it is applied.
pub async fn consolidate(run: &mut Run, config: &Config) {
    if run.state == State::Applied {
        let outcome = Memory::of(&config.locations, &run.project()).consolidate(config).await;
        run.progress.notes.extend(outcome.err().map(|problem| problem.detail));
    }
}

/// What git would destroy without a word: ignored files, and whatever is in another repository.
fn in_the_way(root: &Path, changes: &[Change]) -> Vec<String> {
    let known: BTreeSet<_> =
        changes.iter().filter(|it| !it.is_new).map(|it| root.join(&it.path)).collect();
    let at_risk = changes.iter().flat_map(|change| {
        let path = root.join(&change.path);
        let above =
            path.ancestors().skip(1).find(|it| it.symlink_metadata().is_ok_and(|it| !it.is_dir()));
        let start = above.filter(|it| it.starts_with(root) && *it != root).unwrap_or(&path);
        let inside = (!start.is_symlink())
            .then(|| ignore::WalkBuilder::new(start).standard_filters(false).build().flatten());
        let files = inside
            .into_iter()
            .flatten()
            .filter(|it| it.file_type().is_some_and(|it| !it.is_dir()))
            .map(|it| it.into_path());
        files
            .chain(start.is_symlink().then(|| start.into()))
            .filter(|file| !known.contains(file))
            .take(3)
            .collect::<Vec<_>>()
    });
    at_risk
        .map(|file| file.strip_prefix(root).unwrap_or(&file).display().to_string())
        .collect::<BTreeSet<_>>()
        .into_iter()
        .collect()
}

/// Git makes each file anew, so what it does not record is put back: permissions, and line endings that it converts.
async fn write(checkout: &Checkout, changes: &[Change], (from, to): (&str, &str)) -> Result<()> {
    let paths = changes.iter().map(|change| checkout.root.join(&change.path));
    for folder in paths
        .filter_map(|it| Some(it.ancestors().skip(1).find(|it| it.is_dir())?.to_owned()))
        .collect::<BTreeSet<_>>()
    {
        tempfile::tempfile_in(&folder).map_err(|error| {
            Problem::file("write in", &folder, error).within("nothing was changed")
        })?;
    }
    let file = |name: &str| {
        let path = checkout.root.join(name);
        Some((
            path.symlink_metadata().ok().filter(|it| it.is_file())?.permissions(),
            fs::read(&path).ok()?,
            path,
        ))
    };
    let kept: Vec<_> = changes.iter().filter_map(|it| Some((&*it.path, file(&it.path)?))).collect();
    let names: Vec<_> = kept.iter().map(|it| it.0).collect();
    checkout
        .git(&["read-tree", "--dry-run", "-m", "-u", from, to])
        .await
        .map_err(|problem| problem.within("nothing was changed"))?;
    let before = line_endings(checkout, &names).await?;
    checkout
        .git(&["read-tree", "-m", "-u", from, to])
        .await
        .map_err(|problem| problem.within("some files may have been written"))?;
    let after = line_endings(checkout, &names).await?;

    for (name, (old_permissions, old, path)) in kept {
        let Some((permissions, new, _)) = file(name) else { continue };
        if before
            .get(name)
            .zip(after.get(name))
            .is_some_and(|(old, new)| old.0 == new.0 && old.1 != new.1)
        {
            files::replace(&path, &with_endings_of(&old, &new))?;
        }
        fs::set_permissions(&path, platform::keeping_access(old_permissions, &permissions))
            .map_err(|error| Problem::file("protect", &path, error))?;
    }
    Ok(())
}

/// Each line ends as it used to, and a new one as the line before it does.
fn with_endings_of(old: &[u8], new: &[u8]) -> Vec<u8> {
    fn lines(file: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
        file.split_inclusive(|&byte| byte == b'\n').map(|line| {
            let text = line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")).unwrap_or(line);
            line.split_at(text.len())
        })
    }
    let known: HashMap<_, _> = lines(old).filter(|(_, ending)| !ending.is_empty()).collect();
    let (mut last, mut file) =
        (lines(old).next().map(|it| it.1).filter(|it| !it.is_empty()).unwrap_or(b"\n"), Vec::new());
    for (text, ending) in lines(new) {
        last = known.get(text).unwrap_or(&last);
        file.extend([text, if ending.is_empty() { ending } else { last }].concat());
    }
    file
}

/// Of each file: as git stores it, and as it is on disk.
async fn line_endings(
    checkout: &Checkout,
    names: &[&str],
) -> Result<HashMap<String, (String, String)>> {
    let listing = checkout.on_paths(&["ls-files", "--eol", "-z"], names).await?.concat();
    let entry = |line: &str| {
        let (facts, name) = line.split_once('\t')?;
        let mut facts = facts.split_whitespace();
        Some((name.into(), (facts.next()?.into(), facts.next()?.into())))
    };
    Ok(listing.split('\0').filter_map(entry).collect())
}

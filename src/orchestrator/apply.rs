//! Writing a run's change into the user's working tree: all of it, or nothing.

use std::path::Path;

use super::run::{Run, State};
use crate::problem::{Problem, Result};

pub async fn apply(run: &mut Run) -> Result<()> {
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
            "nothing was changed, since the run conflicts with your own edits to {}",
            files.join(", ")
        );
        Problem::invalid(
            detail,
            format!("Undo those and apply again, or commit them and `git merge {branch}`."),
        )
    };
    let shadow = run.checkout.shadow()?;
    let checkout = &shadow.checkout;
    // As a child of the base, so that the base is what both sides are compared with.
    let ours = checkout.snapshot(&run.base, "The working tree").await?;
    let merged = checkout.merge(&ours, &run.head).await?.map_err(conflict)?;

    // Git would overwrite an ignored file without a word.
    let changes = checkout.changes(&ours.tree, &merged, &[]).await?;
    let is_replaced =
        |path: &Path| changes.iter().any(|it| !it.is_new && Path::new(&it.path).starts_with(path));
    let in_the_way = changes.iter().filter(|change| change.is_new).filter_map(|change| {
        let path = Path::new(&change.path);
        let blocks = |part: &&Path| {
            checkout
                .root
                .join(part)
                .symlink_metadata()
                .is_ok_and(|it| *part == path || !it.is_dir())
        };
        path.ancestors()
            .find(blocks)
            .filter(|part| !is_replaced(part))
            .map(|part| part.display().to_string())
    });
    if let files @ [_, ..] = &in_the_way.collect::<Vec<_>>()[..] {
        return Err(conflict(files.into()));
    }
    checkout.git(&["read-tree", "-m", "-u", &ours.tree, &merged]).await?;

    let mut reason = format!("applied to the working tree; {}", run.reason);
    if let Some(verdict) = run.progress.verdict.as_mut().filter(|_| merged != run.head.tree) {
        let doubt = verdict.doubt.get_or_insert(
            "your working tree changed meanwhile, and the two together were not checked".into(),
        );
        reason = format!("applied to the working tree; unverified: {doubt}");
    }
    run.stop(State::Applied, reason);
    checkout.remove_branch(&branch, &run.head).await?;
    run.branches.remove(&branch);
    Ok(())
}

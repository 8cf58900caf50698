//! The branches that hold a run's work: its own, and one for each piece outside its change.

use super::git::Revision;
use super::run::{Run, State};
use crate::problem::{Problem, Result};

/// Brings the run's branches into line with it.
pub async fn publish(run: &mut Run) -> Result<()> {
    let own = run.branch();
    // Only a branch keeps the snapshot of uncommitted work from git's clean-up.
    let is_wanted =
        run.state != State::Applied && (run.has_change() || run.state == State::Waiting);
    if is_wanted && run.branches.get(&own) != Some(&run.head) {
        absorb_foreign_commits(run).await?;
        set_branch(run, own.clone(), run.head.clone()).await?;
    }
    if run.state == State::Running {
        return Ok(());
    }
    for (slice, work) in run.progress.unmerged.clone() {
        keep_aside(run, &slice, work).await?;
    }
    for (name, at) in run.branches.clone() {
        // A run that is applied need not have ended well, since `apply` can be forced.
        let is_spent = match run.state {
            _ if name == own => !is_wanted,
            State::Ready | State::Done => true,
            _ => run.checkout.is_ancestor(&at, &run.head).await,
        };
        if is_spent {
            run.checkout.remove_branch(&name, &at).await?;
            run.branches.remove(&name);
        }
    }
    Ok(())
}

/// For work that is not part of the change, which stays until it is, or the run ends well.
pub async fn keep_aside(run: &mut Run, label: &str, work: Revision) -> Result<()> {
    set_branch(run, format!("{}-{label}", run.branch()), work).await
}

/// What the user has committed to the run's branch meanwhile becomes part of its change.
pub async fn absorb_foreign_commits(run: &mut Run) -> Result<()> {
    let name = run.branch();
    let Some(known) = run.branches.get(&name) else { return Ok(()) };
    let Some(tip) = run.checkout.branch(&name).await?.filter(|tip| tip != known) else {
        return Ok(());
    };
    let Ok(tree) = run.checkout.merge(&run.head, &tip).await? else {
        let (aside, own) =
            (format!("{name}-conflict"), std::mem::replace(&mut run.head, tip.clone()));
        run.branches.insert(name.clone(), tip);
        set_branch(run, aside.clone(), own).await?;
        return Err(Problem::invalid(
            format!(
                "your commits on {name} conflict with the run's latest work, which is on {aside}"
            ),
            "Resuming goes on from yours.",
        ));
    };
    run.head = if tree == tip.tree {
        tip.clone()
    } else {
        run.checkout.commit(tree, &[&run.head, &tip], &format!("Merge {name}")).await?
    };
    run.branches.insert(name, tip);
    Ok(())
}

async fn set_branch(run: &mut Run, name: String, to: Revision) -> Result<()> {
    if run.branches.get(&name) != Some(&to) {
        run.checkout.set_branch(&name, &to).await?;
        run.branches.insert(name, to);
    }
    Ok(())
}

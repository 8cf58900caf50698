//! An agent step: who works on what, and what follows from their reports.

use std::path::Path;

use futures_util::future::join_all;
use gateway_base::files;
use gateway_base::problem::Result;
use gateway_config::orchestration::{Form, WorkerChoice};

use super::attempt::{Attempt, Job};
use super::{Engine, MAIN_LANE};
use crate::branches;
use crate::library::routing::RULES;
use crate::library::{Fan, Globs, Role, Step};
use crate::run::findings::{self, Severity};
use crate::run::{Flow, Outcome, Report, ReviewDepth, Run, Slice, State, StepState, Track};

/// Who is to work, or else why nobody need.
type Staffing = Result<Vec<Job>, &'static str>;

impl Engine<'_> {
    pub(super) async fn delegate(&self, run: &mut Run, step: &Step) -> Result<Flow> {
        let role = self.library.role(step.role.as_ref().unwrap_or(&run.role))?;
        if let Some(stop) = run.gate_closed().filter(|_| !role.is_read_only()) {
            return Ok(stop);
        } else if step.each == Some(Fan::Slice) && !run.progress.unmerged.is_empty() {
            return Ok(Flow::Next);
        }
        let lone = Job {
            label: String::new(),
            role: role.clone(),
            form: step.report.unwrap_or(role.entry.report),
            seat: self.seat_of(role)?,
            task: String::new(),
            lane: MAIN_LANE.into(),
        };
        let form = lone.form;
        let jobs = match self.staff(run, step, lone).await? {
            Ok(jobs) => jobs,
            Err(reason) => return self.skip(run, reason),
        };
        let attempts = join_all(jobs.iter().map(|job| self.attempt(run, job))).await;
        let attempts = attempts.into_iter().collect::<Result<Vec<_>>>()?;
        for (job, attempt) in jobs.iter().zip(&attempts) {
            self.keep_work(run, step, job, attempt).await?;
            if let Ok(Report { claims, suggestion, .. }) = &attempt.report {
                run.progress.claims.extend(claims.clone());
                run.progress
                    .suggestions
                    .extend(Some(suggestion.clone()).filter(|it| !it.trim().is_empty()));
            }
        }

        let mut reports = Vec::new();
        for (job, attempt) in jobs.iter().zip(attempts) {
            match attempt.report {
                Ok(report) => reports.push(report),
                Err(fault) => {
                    let reason = format!("the {} {}", job.role.name, fault.reason);
                    let own = if fault.is_transient {
                        Flow::Retry(reason)
                    } else {
                        Flow::Stop(State::Failed, reason)
                    };
                    return Ok(self.interruption().unwrap_or(own));
                }
            }
        }
        if let Some(flow) = obstacle(step, &jobs, &reports) {
            return Ok(flow);
        }
        run.progress.feedback.clear();
        self.act_on(run, step, form, &jobs, reports)
    }

    async fn staff(&self, run: &mut Run, step: &Step, lone: Job) -> Result<Staffing> {
        let progress = &run.progress;
        let is_called_back = !progress.feedback.is_empty();
        let like = |label: String, task: String| Job { label, task, ..lone.clone() };
        Ok(Ok(match (step.each, lone.form, &progress.plan) {
            (_, Form::Plan, Some(_)) if !is_called_back => return Ok(Err("the host brought its own plan")),
            (_, Form::Plan, Some(_)) => {
                vec![like(String::new(), "Revise the plan, and give it whole. Copy unchanged each slice that still stands, so that its work is kept.".into())]
            }
            (_, Form::Route, _) => vec![like(String::new(), "Only route the goal: give its `track`, and what to `explore` before planning. Write no specification.".into())],
            (_, Form::Review, _) if run.request.review == Some(ReviewDepth::None) => return Ok(Err("no review was asked for")),
            (_, Form::Review, _) if run.head.tree == run.against.tree => {
                run.progress.findings.clear();
                return Ok(Err("there is no change to review"));
            }
            (Some(Fan::Reviewer), ..) => self.reviewers(run, lone).await?,
            (Some(Fan::Topic), ..) if progress.topics.is_empty() => return Ok(Err("there is nothing to find out first")),
            (Some(Fan::Topic), ..) => (1..).zip(&progress.topics).map(|(number, topic)| like(format!("{number}"), topic.clone())).collect(),
            (Some(Fan::Slice), _, Some(plan)) => match plan.next_wave(&progress.finished) {
                wave if wave.is_empty() && is_called_back => vec![lone],
                wave if wave.is_empty() => return Ok(Err("every slice is finished")),
                wave => {
                    let job = |(number, slice): (usize, &Slice)| {
                        let role = if slice.role.is_empty() { &lone.role } else { self.library.role(&slice.role)? };
                        let task = format!("Do this slice, and no other. The rest are other workers'.\n\n{slice}");
                        let lane = if number == 0 { MAIN_LANE.into() } else { number.to_string() };
                        Ok(Job { role: role.clone(), seat: self.seat_of(role)?, lane, ..like(slice.id.clone(), task) })
                    };
                    wave.into_iter().enumerate().map(job).collect::<Result<_>>()?
                }
            },
            _ => vec![lone],
        }))
    }

    /// Each is a new process, and is not even the author's worker and model where there is a choice.
    async fn reviewers(&self, run: &mut Run, lone: Job) -> Result<Vec<Job>> {
        let mut seats = self.settings.reviewers.clone();
        seats
            .iter_mut()
            .for_each(|seat| seat.worker = seat.worker.take().or(lone.seat.worker.clone()));
        if seats.is_empty() {
            let others = self
                .settings
                .worker_names()?
                .into_iter()
                .map(|name| WorkerChoice { worker: Some(name.into()), model: None });
            seats = [lone.seat.clone()]
                .into_iter()
                .chain(others.filter(|it| it.worker != lone.seat.worker))
                .collect();
            let author = self.seat_of(self.library.role(&run.role)?)?;
            let is_chosen = |role: &Role| role.entry.worker.is_some() || role.entry.model.is_some();
            seats.sort_by_key(|seat| {
                *seat == author && run.progress.has_worked && !is_chosen(&lone.role)
            });
        }
        let counts = run.checkout.diff(&run.against.tree, &run.head.tree, "--numstat").await?;
        let rows: Vec<Vec<_>> = counts.lines().map(|line| line.splitn(3, '\t').collect()).collect();
        let lines = rows
            .iter()
            .flat_map(|row| row.iter().take(2))
            .filter_map(|it| it.parse::<usize>().ok())
            .sum();
        let paths: Vec<_> = rows.iter().filter_map(|row| row.get(2).copied()).collect();
        if !run
            .request
            .review
            .map_or_else(|| RULES.needs_panel(&paths, lines), |asked| asked == ReviewDepth::Three)
        {
            return Ok(vec![Job { seat: seats.swap_remove(0), ..lone }]);
        } else if seats.len() < RULES.lenses.len() {
            run.progress.notes.insert("the three reviewers did not have three models; name them under `orchestrator.reviewers`".into());
        }
        let job = |((number, lens), seat): ((u8, &String), &WorkerChoice)| Job {
            label: number.to_string(),
            task: format!("Review all of it, and look hardest at {lens}."),
            seat: seat.clone(),
            ..lone.clone()
        };
        Ok((1..).zip(&RULES.lenses).zip(seats.iter().cycle()).map(job).collect())
    }

    /// A finished slice waits for the merge step. Any other work is built on at once.
    async fn keep_work(
        &self,
        run: &mut Run,
        step: &Step,
        job: &Job,
        attempt: &Attempt,
    ) -> Result<()> {
        run.note_todos(attempt.most_todos, self.settings.limits.todos);
        let progress = &mut run.progress;
        progress.has_worked |= !job.role.is_read_only();
        let is_done = attempt.report.as_ref().is_ok_and(|report| report.status == Outcome::Done);
        if is_done && attempt.open_todos > 0 {
            progress
                .notes
                .insert(format!("the {} left {} to-dos open", job.role.name, attempt.open_todos));
        }
        if attempt.work.is_none() && !attempt.files.is_empty() {
            progress.notes.insert(format!(
                "the {} wrote only what git ignores, which is not kept: {}",
                job.role.name,
                attempt.files.join(", ")
            ));
        }
        for submodule in &attempt.submodules {
            progress.notes.insert(format!(
                "what the {} wrote into the submodule {submodule} is not part of the change",
                job.role.name
            ));
        }
        let slice = progress
            .plan
            .as_ref()
            .filter(|_| step.each == Some(Fan::Slice))
            .and_then(|plan| plan.slice(&job.label));
        match (slice, attempt.work.clone()) {
            (Some(slice), work) if is_done => {
                let planned = Globs::new(&slice.files).unwrap_or_default();
                let is_planned = |path: &&String| {
                    planned.is_match(
                        Path::new(path).strip_prefix(&run.prefix).unwrap_or(path.as_ref()),
                    )
                };
                if let strays @ [_, ..] = &attempt
                    .files
                    .iter()
                    .filter(|path| work.is_some() && !is_planned(path))
                    .take(10)
                    .cloned()
                    .collect::<Vec<_>>()[..]
                {
                    progress.notes.insert(format!(
                        "the slice `{}` changed files that the plan did not name: {}",
                        slice.id,
                        strays.join(", ")
                    ));
                }
                progress.finished.push(job.label.clone());
                progress.unmerged.extend(work.map(|work| (job.label.clone(), work)));
            }
            (None, Some(work)) if job.label.is_empty() => run.head = work,
            (_, Some(work)) => branches::keep_aside(run, &job.label, work).await?,
            (_, None) => {}
        }
        Ok(())
    }

    fn act_on(
        &self,
        run: &mut Run,
        step: &Step,
        form: Form,
        jobs: &[Job],
        mut reports: Vec<Report>,
    ) -> Result<Flow> {
        if form == Form::Review {
            return Ok(weigh(run, step, &reports));
        }
        let summaries: Vec<_> = reports.iter().map(|report| report.summary.as_str()).collect();
        if jobs[0].role.is_read_only() && form == Form::Work {
            let answers = jobs
                .iter()
                .zip(&summaries)
                .map(|(job, answer)| format!("{}\n{answer}\n", job.task));
            run.progress.context.insert(
                format!("From the step `{}`", step.id),
                answers.collect::<Vec<_>>().join("\n"),
            );
        }
        run.progress.summary = summaries.join("\n");
        let Report { track, explore, spec, plan, .. } = reports.swap_remove(0);
        let save = |text: &str| {
            step.saves.iter().try_for_each(|name| {
                files::replace(&self.store.folder_of(&self.id).join(name), text.as_bytes())
            })
        };
        match (form, plan) {
            (Form::Route, _) => run.route(track.unwrap_or(Track::Feature), explore),
            (Form::Spec, _) => {
                save(&spec)?;
                (run.progress.spec, run.progress.needs_approval) = (Some(spec), true);
            }
            (_, Some(plan)) => {
                if let Some(problem) = plan
                    .slices
                    .iter()
                    .filter(|it| !it.role.is_empty())
                    .find_map(|it| self.library.role(&it.role).err())
                {
                    return Ok(Flow::Retry(format!(
                        "in the plan, {}. {}",
                        problem.detail, problem.hint
                    )));
                }
                save(&plan.to_string())?;
                let blockers = plan.blockers().join("; ");
                run.adopt(plan);
                run.progress.needs_approval = true;
                let delta = run
                    .progress
                    .delta
                    .as_ref()
                    .map(|delta| format!(" ({delta})"))
                    .unwrap_or_default();
                if !blockers.is_empty() {
                    self.remark(
                        run,
                        "gate",
                        StepState::Failed,
                        &format!("BLOCKED: {blockers}{delta}"),
                    )?;
                    return Ok(Flow::Retry(format!("the plan is BLOCKED: {blockers}")));
                }
                self.remark(run, "gate", StepState::Passed, &format!("PASS{delta}"))?;
            }
            _ => {}
        }
        Ok(Flow::Next)
    }
}

/// What follows if any worker is blocked.
fn obstacle(step: &Step, jobs: &[Job], reports: &[Report]) -> Option<Flow> {
    let blocked: Vec<_> =
        jobs.iter().zip(reports).filter(|(_, it)| it.status == Outcome::Blocked).collect();
    let (job, first) = blocked.first()?;
    let questions: Vec<_> = blocked.iter().flat_map(|(_, it)| it.questions.clone()).collect();
    let reason = format!("the {} is blocked: {}", job.role.name, first.summary);
    Some(match blocked.iter().find(|(_, it)| !it.scope_change.trim().is_empty()) {
        _ if !questions.is_empty() => Flow::Ask(questions),
        Some((_, report)) => Flow::Replan(report.scope_change.clone()),
        None if step.back.is_some() && job.form == Form::Work => {
            Flow::Back { reason, details: String::new() }
        }
        None => Flow::Stop(State::Blocked, reason),
    })
}

/// With no step to go back to, a review only reports.
fn weigh(run: &mut Run, step: &Step, reports: &[Report]) -> Flow {
    let progress = &mut run.progress;
    progress.findings =
        findings::merge(&reports.iter().map(|report| &report.findings[..]).collect::<Vec<_>>());
    progress.reviewers = reports.len();
    if progress.summary.is_empty() {
        progress.summary.clone_from(&reports[0].summary);
    }
    match progress
        .findings
        .iter()
        .find(|it| it.finding.severity > Severity::Minor)
        .filter(|_| step.back.is_some())
    {
        Some(worst) => Flow::Back {
            reason: format!("the review objects ({worst})"),
            details: "Fix each blocker and major finding above.".into(),
        },
        None => {
            progress.gates.insert(step.id.clone(), run.head.tree.clone());
            Flow::Next
        }
    }
}

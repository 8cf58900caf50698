//! A git repository with work in progress in it, and a scripted agent to run on it.

use std::ops::Deref;
use std::process::Command;

use serde_json::{Value, json};

use super::{Mock, Sandbox, eventually};

/// Passes once `answer.txt` says 42.
const TEST: &str =
    "grep -qx 42 answer.txt || { echo \"expected 42, got $(cat answer.txt)\"; exit 1; }\n";

pub struct Project {
    pub sandbox: Sandbox,
    pub agent: Mock,
    before: String,
}

impl Project {
    pub fn new(rules: Value) -> Self {
        Self::with(rules, json!({}))
    }

    /// `settings` are more of the `orchestrator` section.
    pub fn with(rules: Value, settings: Value) -> Self {
        let sandbox = Sandbox::new();
        let agent = Mock::new(
            sandbox.write("agent/.keep", "").parent().unwrap(),
            "agent",
            json!({"agent": rules}),
        );
        let mut project = Self { sandbox, agent, before: String::new() };
        project.configure(json!({}), settings);
        for (file, text) in [
            ("answer.txt", "0\n"),
            ("notes.md", "Notes\n"),
            ("tests/answer.sh", TEST),
            (".gitignore", "*.local\n"),
        ] {
            project.write(&format!("project/{file}"), text);
        }
        project.git("init -q -b main && git add -A && git commit -qm Start && git branch other");
        project.git("status >/dev/null && echo staged >>notes.md && git add notes.md && echo unstaged >>notes.md && echo new >draft.txt && echo mine >env.local");
        project.before = project.users_state();
        project
    }

    pub fn configure(&self, mut config: Value, settings: Value) {
        config["orchestrator"] =
            json!({"workers": {"mock": self.worker()}, "checks": ["sh tests/answer.sh"]});
        config["orchestrator"]
            .as_object_mut()
            .unwrap()
            .extend(settings.as_object().unwrap().clone());
        config.as_object_mut().unwrap().entry("mcpServers").or_insert(json!({}));
        self.config(config);
    }

    pub fn worker(&self) -> Value {
        self.agent.entry_with(json!({"writable": [self.path("agent")]}))
    }

    /// Runs a script that starts with `git`.
    #[track_caller]
    pub fn git(&self, script: &str) -> String {
        let mut command = Command::new("sh");
        command
            .args(["-c", &format!("git {script}")])
            .env_clear()
            .envs(&self.env)
            .current_dir(self.path("project"));
        for name in ["AUTHOR_NAME", "AUTHOR_EMAIL", "COMMITTER_NAME", "COMMITTER_EMAIL"] {
            command.env(format!("GIT_{name}"), "user");
        }
        let output = command.output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).into()
    }

    /// Runs a command that gives a run's result, which must be in `state` and have left no trace.
    #[track_caller]
    pub fn expect(&self, state: &str, args: &[&str]) -> Value {
        let run = self.run(&[args, &["--json"]].concat());
        let result: Value =
            serde_json::from_str(&run.stdout).unwrap_or_else(|_| panic!("{}", run.stderr));
        assert_eq!(result["state"], state, "{}\n{}", result["reason"], run.stderr);
        assert_ne!(result["reason"], "");
        let is_success = ["ready", "applied", "done"].contains(&state) || args.contains(&"cancel");
        assert_eq!(run.status, i32::from(!is_success));
        assert_eq!(self.git("worktree list").lines().count(), 1);
        if state != "applied" {
            self.assert_untouched();
        }
        result
    }

    #[track_caller]
    pub fn task(&self, state: &str) -> Value {
        self.expect(state, &["run", "--workflow", "task", "Make the answer right"])
    }

    /// Starts a run, and gives its id.
    #[track_caller]
    pub fn detach(&self, args: &[&str]) -> String {
        self.succeed(&[&["run", "--detach"], args].concat()).trim().into()
    }

    pub fn wait_for_prompts(&self, count: usize) {
        eventually("a prompt", || (self.prompts().len() >= count).then_some(()));
    }

    pub fn prompts(&self) -> Vec<String> {
        self.agent
            .entries("prompt")
            .iter()
            .map(|it| it["prompt"].as_str().unwrap().into())
            .collect()
    }

    /// The role that each worker so far was briefed as.
    pub fn roles(&self) -> Vec<String> {
        self.prompts()
            .iter()
            .filter_map(|it| Some(it.split_once("# Role: ")?.1.lines().next()?.into()))
            .collect()
    }

    /// A file as a run's branch has it.
    #[track_caller]
    pub fn on_branch(&self, run: &Value, file: &str) -> String {
        self.git(&format!("show gateway/{}:{file}", run["id"].as_str().unwrap()))
    }

    /// Takes the user's files as they are now for what no run may change.
    pub fn accept_edits(&mut self) {
        self.before = self.users_state();
    }

    #[track_caller]
    pub fn assert_untouched(&self) {
        assert_eq!(self.users_state(), self.before);
    }

    fn users_state(&self) -> String {
        self.git("for-each-ref | grep -v heads/gateway/; cksum .git/index .git/HEAD .git/config; find . -name .git -prune -o -type f -exec cksum {} + | sort")
    }
}

impl Deref for Project {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

/// The agent's actions.
pub fn sh(script: &str) -> Value {
    json!({"sh": script})
}

pub fn done() -> Value {
    report_with(json!({}))
}

pub fn report_with(more: Value) -> Value {
    let mut report = json!({"status": "done", "summary": "Did it."});
    report.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    json!({"report": report})
}

pub fn solve() -> Value {
    sh("echo 42 >answer.txt")
}

pub fn slice(id: &str, files: &[&str], depends_on: &[&str]) -> Value {
    json!({"id": id, "objective": format!("Write {id}"), "files": files, "steps": ["Write it"], "verification": ["cat"], "dependsOn": depends_on})
}

pub fn plan(slices: Value) -> Value {
    json!({"track": "feature", "objective": "Answer", "slices": slices})
}

/// The rule for the worker who is given a slice.
pub fn on_slice(id: &str, actions: Value) -> Value {
    json!({"when": [format!("other workers'.\n\n### {id}:")], "do": actions})
}

pub fn on_role(role: &str, actions: Value) -> Value {
    json!({"when": [format!("# Role: {role}\n")], "do": actions})
}

pub fn once(mut rule: Value) -> Value {
    rule["times"] = 1.into();
    rule
}

pub fn always(actions: Value) -> Value {
    json!({"do": actions})
}

/// Each step of a run as `name state`.
pub fn trail(run: &Value) -> Vec<String> {
    let words = |step: &Value| {
        ["step", "label", "state"]
            .iter()
            .filter_map(|key| step[key].as_str())
            .collect::<Vec<_>>()
            .join(" ")
    };
    run["steps"].as_array().unwrap().iter().map(words).collect()
}

pub fn id_of(run: &Value) -> &str {
    run["id"].as_str().unwrap()
}

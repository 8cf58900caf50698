//! The `worker` server: what one step's worker is given by the gateway itself.

use std::sync::Mutex;

use rmcp::model::{JsonObject, Tool, ToolAnnotations};

use crate::built_in::{Answer, Context, Service, text};
use crate::config::orchestration::Form;
use crate::config::{Redactor, WORKER};
use crate::orchestrator::run::Report;
use crate::protocol;
use crate::sync::Lock;

pub struct Desk {
    pub form: Form,
    pub redactor: Redactor,
    /// The latest, since a worker may correct itself.
    pub report: Mutex<Option<Report>>,
}

impl Service for Desk {
    const NAME: &str = WORKER;

    fn tools(&self) -> Vec<Tool> {
        let description =
            "Hands in your result. Call it once, last: nothing else that you say is read.";
        // Agents hide all but read-only tools in their planning modes.
        let annotations = ToolAnnotations::new().read_only(true);
        let always_loaded =
            JsonObject::from_iter([(protocol::meta::ALWAYS_LOAD.into(), true.into())]);
        vec![
            Tool::new("report", description, Report::schema(self.form))
                .annotate(annotations)
                .with_meta(always_loaded.into()),
        ]
    }

    async fn call(&self, _: &str, arguments: JsonObject, _: &Context) -> Answer {
        let masked = self.redactor.redact_json(&serde_json::Value::Object(arguments).to_string());
        let report = serde_json::from_str(&masked)
            .map_err(|error| error.to_string())
            .and_then(|it| Report::parse(self.form, it));
        *self.report.locked() =
            Some(report.map_err(|mistake| format!("Not taken: {mistake}. Send it again."))?);
        Ok(text("Taken. End your turn now."))
    }
}

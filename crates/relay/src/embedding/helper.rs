//! The process that holds the model. It indexes whenever it has no request to answer.

use std::io::{self, Write};
use std::path::Path;
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::time::Instant;

use super::model::{Fault, Model, dot, unit_sum};
use super::store::Store;
use super::{Document, Heading, ModelFiles, Request, bytes};

pub const HELPER_COMMAND: &str = "search-helper";

/// What a tool's description counts for in its vector, against its name or its parameters.
const DESCRIPTION_WEIGHT: f32 = 3.0;

struct Index {
    model: Model,
    store: Store,
    documents: Arc<Vec<Document>>,
    /// Those of the first documents.
    vectors: Vec<Rc<[f32]>>,
}

/// Answers requests until its input ends.
pub fn serve(files: &ModelFiles, store: &Path) {
    let (sender, requests) = mpsc::sync_channel(1);
    std::thread::spawn(move || {
        let lines = io::stdin().lines().map_while(Result::ok);
        lines.map_while(|it| serde_json::from_str(&it).ok()).try_for_each(|it| sender.send(it))
    });
    if let Err(fault) = answer_all(files, store, &requests) {
        let _ = reply(&Err(fault.to_string()), &[]);
        // The gateway may still be writing, and should get the reason and not a broken pipe.
        requests.iter().for_each(drop);
    }
}

fn answer_all(
    files: &ModelFiles,
    store: &Path,
    requests: &mpsc::Receiver<Request>,
) -> Result<(), Fault> {
    let model = Model::load(files)?;
    let store = Store::open(store, files, model.embed("size")?.len())?;
    let mut index = Index { model, store, documents: Arc::default(), vectors: Vec::new() };
    loop {
        let request = match requests.try_recv() {
            Ok(request) => Some(request),
            Err(mpsc::TryRecvError::Empty) if index.grow()? => continue,
            Err(_) => requests.recv().ok(),
        };
        let Some(request) = request else { return Ok(()) };
        let scores = index.score(request)?;
        reply(&Ok(scores.len()), &scores)?;
    }
}

fn reply(heading: &Heading, scores: &[f32]) -> io::Result<()> {
    let mut output = io::stdout().lock();
    output.write_all(&[serde_json::to_vec(heading)?, b"\n".into(), bytes(scores)].concat())?;
    output.flush()
}

impl Index {
    /// Gives nothing until every document has its vector.
    fn score(&mut self, request: Request) -> Result<Vec<f32>, Fault> {
        if let Some(documents) = request.documents {
            self.vectors = documents.iter().map_while(|it| self.store.get(it)).collect();
            self.documents = documents;
        }
        let deadline = Instant::now() + request.patience;
        while Instant::now() < deadline && self.grow()? {}
        if self.vectors.len() < self.documents.len() {
            return Ok(Vec::new());
        }
        let query = self.model.embed(&request.query)?;
        Ok(self.vectors.iter().map(|vector| dot(vector, &query)).collect())
    }

    /// Adds the next document's vector, and says whether there was one to add.
    fn grow(&mut self) -> Result<bool, Fault> {
        let Some(document) = self.documents.get(self.vectors.len()) else { return Ok(false) };
        let vector = match self.store.get(document) {
            Some(vector) => vector,
            None => {
                let vector: Rc<[f32]> = self.embed(document)?.into();
                self.store.put(document, vector.clone());
                vector
            }
        };
        self.vectors.push(vector);
        Ok(true)
    }

    /// Each part is embedded apart, since in one text the longest would drown the others.
    fn embed(&self, document: &Document) -> Result<Vec<f32>, Fault> {
        let Document { name, description, parameters } = document;
        let described = self.model.embed(&format!("{name}: {description}"))?;
        let with_parameters = self.model.embed(&format!("{name}: {parameters}"))?;
        let named = self.model.embed(name)?;
        let parts = [(DESCRIPTION_WEIGHT, &*described), (1.0, &with_parameters), (1.0, &named)];
        Ok(unit_sum(named.len(), parts))
    }
}

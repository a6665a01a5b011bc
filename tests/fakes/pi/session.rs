//! A session file: Pi's header line, then each prompt as a JSON string.

use std::path::{Path, PathBuf};
use std::{env, fs};

use bridge_tests::{Value, json};

pub struct Session {
    pub path: PathBuf,
    pub prompts: Vec<String>,
}

impl Session {
    /// As with Pi, the file exists only after the first prompt.
    pub fn new(directory: &Path) -> Self {
        fs::create_dir_all(directory).expect("the session directory can be made");
        let path = directory.join(format!("{:016x}.jsonl", unique()));
        Self { path, prompts: Vec::new() }
    }

    pub fn load(path: PathBuf) -> Self {
        let text = fs::read_to_string(&path).expect("the session exists");
        Self { path, prompts: text.lines().skip(1).flat_map(serde_json::from_str).collect() }
    }

    pub fn add(&mut self, prompt: &str) {
        self.prompts.push(prompt.into());
        self.save();
    }

    pub fn branch_points(&self) -> Vec<Value> {
        let point = |(index, text)| json!({"entryId": format!("{index}"), "text": text});
        self.prompts.iter().enumerate().map(point).collect()
    }

    /// Moves to a new file that holds this many turns.
    pub fn branch(&mut self, turns: usize) {
        self.path.set_file_name(format!("{:016x}.jsonl", unique()));
        self.prompts.truncate(turns);
        self.save();
    }

    /// In one step, as a test may kill the agent at any moment.
    fn save(&self) {
        let cwd = env::current_dir().expect("the directory exists");
        let mut text = format!("{}\n", json!({"type": "session", "version": 3, "cwd": cwd}));
        text.extend(self.prompts.iter().map(|prompt| format!("{}\n", json!(prompt))));
        let draft = self.path.with_extension("draft");
        fs::write(&draft, text)
            .and_then(|()| fs::rename(&draft, &self.path))
            .expect("the session can be saved");
    }
}

fn unique() -> u64 {
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ())
}

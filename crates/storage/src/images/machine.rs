//! What a sandbox that is made from a runtime or an image has beneath its disk.

use forkyard_store::{ImageRecord, Machine};

const RUNTIME_USER: &str = "vercel-sandbox";

const RUNTIME_CWD: &str = "/vercel/sandbox";

pub fn default_user(machine: &Machine, image: &ImageRecord) -> String {
    machine.runtime.as_ref().map_or(image.user.as_str(), |_| RUNTIME_USER).to_owned()
}

pub fn machine_of(image: &ImageRecord, name: Option<&str>, runtime: Option<&str>) -> Machine {
    Machine {
        image: image.id.clone(),
        reference: name.map(|name| format!("{name}@{}", image.digest)),
        runtime: runtime.map(str::to_owned),
        cwd: runtime.map_or_else(|| image.cwd.clone(), |_| RUNTIME_CWD.to_owned()),
        authority: None,
    }
}

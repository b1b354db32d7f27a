//! Which slots can run anything, as the server's requests tell. The others need little watching.

use std::collections::BTreeSet;

use forkyard_protocol::Slot;
use forkyard_protocol::keeper::{Launch, Request};

#[derive(Default)]
pub struct SlotActivity {
    /// By a project or a tool. Standbys and prepared sandboxes run nothing yet.
    in_use: BTreeSet<Slot>,
    paused: BTreeSet<Slot>,
}

impl SlotActivity {
    pub fn note(&mut self, request: &Request) {
        match *request {
            Request::Launch(Launch { slot, tenant: Some(_), .. })
            | Request::Assign { slot, .. }
            | Request::Admit { slot, .. }
            | Request::RunTool { slot, .. } => self.in_use.insert(slot),
            Request::Pause { slot } => self.paused.insert(slot),
            Request::Wake { slot } => self.paused.remove(&slot),
            Request::Halt { slot } => self.in_use.remove(&slot) | self.paused.remove(&slot),
            _ => false,
        };
    }

    /// It may not have frozen yet.
    pub fn is_paused(&self, slot: Slot) -> bool {
        self.paused.contains(&slot)
    }

    pub fn is_quiet(&self) -> bool {
        self.in_use.is_subset(&self.paused)
    }
}

#[cfg(test)]
mod tests {
    use forkyard_protocol::sharing::Tenant;

    use super::*;

    #[test]
    fn it_is_quiet_only_while_every_slot_in_use_is_paused() {
        let slot: Slot = serde_json::from_str("7").unwrap();
        let assign = || Request::Assign { slot, tenant: Tenant(1), is_extra: false };
        let mut activity = SlotActivity::default();
        for (request, is_quiet) in [
            (assign(), false),
            (Request::Pause { slot }, true),
            (assign(), true),
            (Request::Wake { slot }, false),
            (Request::Pause { slot }, true),
            (Request::Halt { slot }, true),
            (assign(), false),
        ] {
            activity.note(&request);
            assert_eq!(activity.is_quiet(), is_quiet, "after {request:?}");
        }
    }
}

//! A guest's `/etc/passwd` and `/etc/group`. The first line of the input is the user to find in the rest.

#![no_main]

#[path = "../../crates/agent/src/users.rs"]
mod users;

/// Stands in for the agent's view of a guest's files.
mod root {
    pub struct GuestRoot<'a>(pub &'a [u8]);

    impl GuestRoot<'_> {
        pub fn read(&self, _: &std::path::Path) -> std::io::Result<Vec<u8>> {
            Ok(self.0.to_vec())
        }
    }
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let (wanted, files) = data.split_at(data.iter().position(|byte| *byte == b'\n').unwrap_or(0));
    if let Some(user) = users::GuestUser::find(&root::GuestRoot(files), &String::from_utf8_lossy(wanted)) {
        let mut ids = user.groups.iter().map(|gid| gid.as_raw()).chain([user.uid.as_raw()]);
        assert!(ids.all(|id| u16::try_from(id).is_ok()), "an id lies outside the sandbox's range: {user:?}");
        assert!(user.groups.contains(&user.gid) && !user.home.contains('\0'), "{user:?}");
    }
});

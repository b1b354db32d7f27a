//! Passes: tokens that open one thing until a time, for callers that have no key.
//!
//! A pass is its expiry and a keyed hash of that and its subject. So none is stored, and all survive a restart.

use aws_lc_rs::constant_time::verify_slices_are_equal;
use forkyard_store::Sealer;
use forkyard_wire::SessionId;

use crate::clock;

#[derive(Clone, Copy, Debug)]
pub enum Opens<'a> {
    Terminals(&'a SessionId),
    /// By its subdomain.
    Preview(&'a str),
}

impl Opens<'_> {
    pub fn pass(self, sealer: &Sealer, expires_at: u64) -> String {
        let claim = match self {
            Self::Terminals(session) => format!("pass until {expires_at} to the terminals of {session}"),
            Self::Preview(subdomain) => format!("pass until {expires_at} to the preview {subdomain}"),
        };
        format!("{expires_at}.{}", sealer.fingerprint(&claim))
    }

    /// When the pass expires, if it opens this now.
    pub fn check(self, sealer: &Sealer, pass: &str) -> Option<u64> {
        let expires_at = pass.split_once('.')?.0.parse().ok()?;
        verify_slices_are_equal(self.pass(sealer, expires_at).as_bytes(), pass.as_bytes()).ok()?;
        (expires_at > clock::now()).then_some(expires_at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pass_opens_only_its_own_subject_and_only_until_its_own_time() {
        let directory = tempfile::tempdir().unwrap();
        let sealer = Sealer::open(&directory.path().join("key")).unwrap();
        let (session, later) = (SessionId::random(), clock::now() + 3_600_000);
        let terminals = Opens::Terminals(&session);
        let pass = terminals.pass(&sealer, later);

        assert_eq!(terminals.check(&sealer, &pass), Some(later));
        assert_eq!(Opens::Terminals(&SessionId::random()).check(&sealer, &pass), None);
        assert_eq!(Opens::Preview(session.as_ref()).check(&sealer, &pass), None);
        assert_eq!(terminals.check(&sealer, &format!("9{pass}")), None);
        assert_eq!(terminals.check(&sealer, &terminals.pass(&sealer, clock::now())), None);
    }
}

//! Passes: tokens that open one private preview until a time.
//!
//! A pass is its expiry and a keyed hash of that and the subdomain. So none is stored, and all survive a restart.

use aws_lc_rs::constant_time::verify_slices_are_equal;
use forkyard_common::clock;
use forkyard_store::Sealer;

pub fn issue(sealer: &Sealer, subdomain: &str, expires_at: u64) -> String {
    let claim = format!("pass until {expires_at} to the preview {subdomain}");
    format!("{expires_at}.{}", sealer.fingerprint(&claim))
}

/// When the pass expires, if it opens this preview now.
pub fn check(sealer: &Sealer, subdomain: &str, pass: &str) -> Option<u64> {
    let expires_at = pass.split_once('.')?.0.parse().ok()?;
    verify_slices_are_equal(issue(sealer, subdomain, expires_at).as_bytes(), pass.as_bytes()).ok()?;
    (expires_at > clock::now()).then_some(expires_at)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pass_opens_only_its_own_preview_and_only_until_its_own_time() {
        let directory = tempfile::tempdir().unwrap();
        let sealer = Sealer::open(&directory.path().join("key")).unwrap();
        let later = clock::now() + 3_600_000;
        let pass = issue(&sealer, "sb-1", later);

        assert_eq!(check(&sealer, "sb-1", &pass), Some(later));
        assert_eq!(check(&sealer, "sb-2", &pass), None);
        assert_eq!(check(&sealer, "sb-1", &format!("9{pass}")), None);
        assert_eq!(check(&sealer, "sb-1", &issue(&sealer, "sb-1", clock::now())), None);
    }
}

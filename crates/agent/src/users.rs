//! Looks users up in the guest's `/etc/passwd` and `/etc/group`. A static executable has no NSS.

use std::collections::BTreeSet;
use std::path::Path;

use rustix::process::{Gid, Uid};

use crate::root::GuestRoot;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GuestUser {
    pub uid: Uid,
    pub gid: Gid,
    pub groups: Vec<Gid>,
    /// A user given by number need not have a name.
    pub name: Option<String>,
    pub home: String,
}

impl GuestUser {
    /// A user whom the database does not know. Ids are 16 bits wide because a sandbox has 65,536.
    pub fn unlisted(uid: u16, gid: u16) -> Self {
        let (name, home) = if uid == 0 { (Some("root".to_owned()), "/root") } else { (None, "/") };
        let gid = Gid::from_raw(gid.into());
        Self { uid: Uid::from_raw(uid.into()), gid, groups: vec![gid], name, home: home.to_owned() }
    }

    /// Finds `user` or `user:group`, each a name or a number. An unreadable database counts as empty.
    pub fn find(root: &GuestRoot, specification: &str) -> Option<Self> {
        let [passwd, group] =
            ["/etc/passwd", "/etc/group"].map(|path| root.read(Path::new(path)).unwrap_or_default());
        resolve(specification, &String::from_utf8_lossy(&passwd), &String::from_utf8_lossy(&group))
    }
}

/// As in OCI, naming a group replaces all of the user's own.
fn resolve(specification: &str, passwd: &str, groups: &str) -> Option<GuestUser> {
    let (user, group) = specification.split_once(':').unwrap_or((specification, ""));
    let mut user = account(if user.is_empty() { "0" } else { user }, passwd)?;
    let groups =
        records(groups).filter_map(|[name, _, gid, members]| Some((name, gid.parse::<u16>().ok()?, members)));
    let mut joined = BTreeSet::new();
    if group.is_empty() {
        let is_member =
            |members: &str| members.split(',').any(|member| Some(member.trim()) == user.name.as_deref());
        joined.extend(groups.filter(|(_, _, members)| is_member(members)).map(|(_, gid, _)| u32::from(gid)));
    } else {
        let mut named = groups.filter(|(name, ..)| *name == group).map(|(_, gid, _)| gid);
        user.gid = Gid::from_raw(group.parse().ok().or_else(|| named.next())?.into());
    }
    joined.insert(user.gid.as_raw());
    Some(GuestUser { groups: joined.into_iter().map(Gid::from_raw).collect(), ..user })
}

fn account(user: &str, passwd: &str) -> Option<GuestUser> {
    let number = user.parse::<u16>().ok();
    let listed = records(passwd).find_map(|[name, _, uid, gid, _, home]| {
        let (uid, gid) = (uid.parse().ok()?, gid.parse().ok()?);
        number.map_or(name == user, |number| number == uid).then(|| GuestUser {
            name: Some(name.to_owned()),
            home: if home.is_empty() { "/" } else { home }.to_owned(),
            ..GuestUser::unlisted(uid, gid)
        })
    });
    listed.or_else(|| number.or((user == "root").then_some(0)).map(|uid| GuestUser::unlisted(uid, 0)))
}

/// The first fields of each line. Those that a line lacks are empty.
fn records<const FIELDS: usize>(text: &str) -> impl Iterator<Item = [&str; FIELDS]> {
    text.lines().map(str::trim).filter(|line| !line.starts_with(['#', ':']) && !line.contains('\0')).map(
        |line| {
            let mut fields = line.split(':');
            std::array::from_fn(|_| fields.next().unwrap_or_default())
        },
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    const PASSWD: &str =
        "#app:x:5:5::/old:\n\nbroken\napp:x:1000:1001:App:/home/app:/bin/sh\r\nfar:x:70000:1::/:\n";
    const GROUP: &str = "app:x:1001:\nsudo:x:27:other,app\r\napple:x:28:apple\nfar:x:70000:app\n";

    fn ids(specification: &str, passwd: &str) -> Option<(u32, u32, Vec<u32>)> {
        let user = resolve(specification, passwd, GROUP)?;
        Some((user.uid.as_raw(), user.gid.as_raw(), user.groups.iter().map(|gid| gid.as_raw()).collect()))
    }

    #[test]
    fn a_user_has_the_same_groups_by_name_and_by_number() {
        for specification in ["app", "1000", "app:"] {
            assert_eq!(ids(specification, PASSWD), Some((1000, 1001, vec![27, 1001])));
            assert_eq!(resolve(specification, PASSWD, GROUP).unwrap().home, "/home/app");
        }
    }

    #[test]
    fn a_named_group_replaces_the_users_own() {
        assert_eq!(ids("app:apple", PASSWD), Some((1000, 28, vec![28])));
        assert_eq!(ids("7:8", PASSWD), Some((7, 8, vec![8])));
    }

    #[test]
    fn root_and_numbers_need_no_database() {
        for specification in ["", "root", "0"] {
            assert_eq!(ids(specification, ""), Some((0, 0, vec![0])));
        }
        assert_eq!(ids("7", ""), Some((7, 0, vec![0])));
    }

    #[test]
    fn unknown_names_and_ids_beyond_the_sandboxs_are_not_found() {
        for specification in ["nobody", "broken", "app:nogroup", "far", "70000", "app:far", "-1"] {
            assert_eq!(ids(specification, PASSWD), None, "{specification}");
        }
    }
}

//! The server's own descriptors and memory, which everything that a project keeps open draws on.
//!
//! A project pays through an [`BudgetAccount`]. The rule applies a second time within the project: one
//! [part](Account::part) of it, such as a visitor or a sandbox's connections, may hold nine times what the
//! project can still take. So no part shuts its own project out.

use std::sync::Arc;

use crate::{Share, Shares, Shortage, room};

const MIB: u64 = 1 << 20;
/// For the JSON bodies of all requests under way. Parsing one takes a few times its size.
const BODY_BYTES: u64 = 128 * MIB;
/// Buffers may take one part in this many of the memory.
const MEMORY_PARTS: u64 = 4;
/// A project that holds over one part in this many of the buffers gets small ones from then on.
const LARGE_HOLDER_PARTS: u64 = 32;
/// The most for a request's headers.
pub const MAX_HEADER_BYTES: usize = 128 * 1024;
/// Those of new connections may take one part in this many of the memory, and those of idle ones as much again.
const HEADER_PARTS: u64 = 32;

type AccountName = Arc<str>;

/// What something is charged while it is open.
#[derive(Clone, Copy, Debug)]
pub struct Cost {
    pub descriptors: u64,
    /// Of buffers, the kernel's included.
    pub bytes: u64,
}

/// Clones count together.
#[derive(Clone, Debug)]
pub struct Budget(Arc<SharedPools>);

#[derive(Debug)]
struct SharedPools {
    division: Division,
    descriptors: SharedPool,
    buffers: SharedPool,
    large_holding: u64,
    reserve: Shares<AccountName>,
    bodies: Shares<AccountName>,
}

/// What the limit on open files is spent on. The rest is for the keeper, the database and the server's chores.
#[derive(Clone, Copy, Debug)]
pub struct Division {
    /// Connections that have not shown a key yet.
    pub new_connections: u64,
    /// Connections between one request and the next.
    pub idle_connections: u64,
    /// For [`BudgetAccount::take_reserved`].
    reserve: u64,
    projects: u64,
}

#[derive(Debug)]
struct SharedPool {
    projects: Shares<AccountName>,
    /// It only counts. A part's limit follows from its project's room.
    parts: Shares<(AccountName, AccountName)>,
}

/// A project's claim on the budget, or that of one part of it.
#[derive(Clone, Debug)]
pub struct BudgetAccount {
    pools: Arc<SharedPools>,
    project: AccountName,
    part: Option<AccountName>,
}

/// Given back when it is dropped.
#[derive(Debug, Default)]
#[must_use]
pub struct BudgetCharge {
    project: Vec<Share<AccountName>>,
    part: Vec<Share<(AccountName, AccountName)>>,
}

impl Division {
    fn of(open_files: u64, memory_bytes: u64) -> Self {
        let affordable = memory_bytes / HEADER_PARTS / MAX_HEADER_BYTES as u64;
        let new_connections = (open_files / 16 * 3).min(2048).min(affordable);
        let idle_connections = (open_files / 16).min(4096).min(affordable);
        let (reserve, own) = ((open_files / 32).min(1024), (open_files / 8).min(2048));
        let projects = open_files - new_connections - idle_connections - reserve - own;
        Self { new_connections, idle_connections, reserve, projects }
    }
}

impl Budget {
    pub fn new(open_files: u64, memory_bytes: u64) -> Self {
        let (division, buffers) = (Division::of(open_files, memory_bytes), memory_bytes / MEMORY_PARTS);
        Self(Arc::new(SharedPools {
            division,
            descriptors: SharedPool::new("file descriptors", division.projects),
            buffers: SharedPool::new("bytes of memory for buffers", buffers),
            large_holding: buffers / LARGE_HOLDER_PARTS,
            reserve: Shares::new("file descriptors for stops and deletions", division.reserve),
            bodies: Shares::new("bytes of memory for request bodies", BODY_BYTES),
        }))
    }

    pub fn division(&self) -> Division {
        self.0.division
    }

    pub fn account(&self, project: impl AsRef<str>) -> BudgetAccount {
        BudgetAccount { pools: Arc::clone(&self.0), project: project.as_ref().into(), part: None }
    }
}

impl SharedPool {
    fn new(resource: &'static str, capacity: u64) -> Self {
        Self { projects: Shares::new(resource, capacity), parts: Shares::new(resource, u64::MAX) }
    }
}

impl BudgetAccount {
    pub fn project(&self) -> &Arc<str> {
        &self.project
    }

    pub fn part(&self, name: impl AsRef<str>) -> Self {
        Self { part: Some(name.as_ref().into()), ..self.clone() }
    }

    /// Takes all of the cost or none.
    pub fn take(&self, cost: Cost) -> Result<BudgetCharge, Shortage> {
        let mut charge = BudgetCharge::default();
        for (pool, amount) in self.amounts(cost) {
            if let Some(part) = self.part_key() {
                let (held, free) = (pool.parts.held(&part), pool.projects.room(&self.project));
                if amount > room(held, free) {
                    return Err(pool.projects.shortage(&self.project));
                }
                charge.part.push(pool.parts.assume(&part, amount));
            }
            charge.project.push(pool.projects.take(&self.project, amount)?);
        }
        Ok(charge)
    }

    /// Counts what cannot be refused, such as that which was open before a restart.
    pub fn assume(&self, cost: Cost) -> BudgetCharge {
        let mut charge = BudgetCharge::default();
        for (pool, amount) in self.amounts(cost) {
            charge.part.extend(self.part_key().map(|part| pool.parts.assume(&part, amount)));
            charge.project.push(pool.projects.assume(&self.project, amount));
        }
        charge
    }

    /// For a request by which a project that is at its share gives something back.
    pub fn take_reserved(&self, descriptors: u64) -> Result<BudgetCharge, Shortage> {
        Ok(BudgetCharge {
            project: vec![self.pools.reserve.take(&self.project, descriptors)?],
            part: Vec::new(),
        })
    }

    /// Room for a request's body, empty until it is grown.
    pub fn body(&self) -> Share<Arc<str>> {
        self.pools.bodies.assume(&self.project, 0)
    }

    /// Whether the project holds so many buffers that it should not get larger ones than it is charged for.
    pub fn holds_many_buffers(&self) -> bool {
        self.pools.buffers.projects.held(&self.project) > self.pools.large_holding
    }

    fn amounts(&self, cost: Cost) -> impl Iterator<Item = (&SharedPool, u64)> {
        let amounts = [(&self.pools.descriptors, cost.descriptors), (&self.pools.buffers, cost.bytes)];
        amounts.into_iter().filter(|(_, amount)| *amount > 0)
    }

    fn part_key(&self) -> Option<(AccountName, AccountName)> {
        self.part.clone().map(|part| (Arc::clone(&self.project), part))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SOCKET: Cost = Cost { descriptors: 1, bytes: 0 };

    fn take_all(account: &BudgetAccount, cost: Cost) -> Vec<BudgetCharge> {
        std::iter::from_fn(|| account.take(cost).ok()).collect()
    }

    #[test]
    fn a_part_leaves_room_for_its_project_and_a_project_for_the_next() {
        let budget = Budget::new(2048, 4096 * MIB);
        let hog = budget.account("hog");
        let held = [hog.part("visitor"), hog.part("other"), hog.clone(), budget.account("victim")]
            .map(|account| take_all(&account, SOCKET));
        assert_eq!(held.each_ref().map(Vec::len), [984, 99, 11, 109]);
        assert_eq!(hog.take(SOCKET).unwrap_err().resource, "file descriptors");
        assert!(hog.take_reserved(2).is_ok());
        drop(held);
        assert_eq!(take_all(&hog.part("visitor"), SOCKET).len(), 984);
    }

    #[test]
    fn a_cost_that_is_refused_takes_nothing() {
        let account = Budget::new(2048, 4096 * MIB).account("project");
        let refusal = account.part("part").take(Cost { descriptors: 500, bytes: 1024 * MIB }).unwrap_err();
        assert_eq!(refusal.resource, "bytes of memory for buffers");
        assert_eq!(take_all(&account.part("part"), SOCKET).len(), 984);
    }

    #[test]
    fn projects_get_nearly_all_of_a_usual_limit() {
        assert!(Division::of(524_288, 1 << 40).projects > 524_288 / 100 * 98);
    }

    #[test]
    fn connections_that_nobody_pays_for_cannot_fill_a_small_host_with_their_headers() {
        let Division { new_connections, idle_connections, .. } = Division::of(524_288, 1024 * MIB);
        assert_eq!((new_connections + idle_connections) * MAX_HEADER_BYTES as u64, 64 * MIB);
    }
}

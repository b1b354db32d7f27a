//! How much one policy may hold.

use crate::check::{Checked, require};

/// It bounds the work that a guest's every request can cause.
pub(super) struct PolicyBudget {
    pub domains: Allowance,
    pub subnets: Allowance,
    pub rules: Allowance,
    pub conditions: Allowance,
    pub regexes: Allowance,
}

pub(super) struct Allowance {
    what: &'static str,
    limit: usize,
    spent: usize,
}

impl Default for PolicyBudget {
    fn default() -> Self {
        let up_to = |limit, what| Allowance { what, limit, spent: 0 };
        Self {
            domains: up_to(1000, "domains"),
            subnets: up_to(1000, "subnets"),
            rules: up_to(1000, "rules"),
            conditions: up_to(2000, "conditions on methods, queries and headers"),
            regexes: up_to(100, "regexes"),
        }
    }
}

impl Allowance {
    pub fn spend(&mut self, field: &str) -> Checked {
        self.spent += 1;
        require(
            self.spent <= self.limit,
            field,
            format_args!("a policy has at most {} {}", self.limit, self.what),
        )
    }
}

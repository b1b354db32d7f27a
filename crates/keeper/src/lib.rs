//! The one process that keeps root: pool, cgroups, links and launching.
